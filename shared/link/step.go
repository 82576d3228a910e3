package link

import (
	"cmp"

	"nereus/shared/wire"
)

// StepsVersion is the first version with isolated steps, wire.Spec.StdinFile and kept stdout.
const StepsVersion = 5

// Isolation says which files a step's sandbox begins with.
type Isolation string

// The isolations.
const (
	// Fork is a copy-on-write view of the runner's files.
	Fork Isolation = "fork"
	// Fresh is the bare image.
	Fresh Isolation = "fresh"
)

// Isolate follows a Route. It freezes the runner, and makes a sandbox for a step and one for its peer. Both last exactly
// as long as this stream:
//
//  1. The driver answers Done. A Route that names a step now reaches the files of its sandbox.
//  2. The coordinator sends a wire.Prepare with the step's ID, then either the step's stdin as Data frames or the peer's
//     Prepare, then Done. Of a Spec, Pipes, Size and Detached do not count.
//  3. Once all processes of both have ended, the driver sends the step's Chunks and its Execution, then the peer's. Each
//     stream is cut at its OutputLimit, and at MaxStepOutput.
//  4. The coordinator may download files, and closes the stream. The driver removes the sandboxes and thaws the runner.
//
// A step leaves nothing but its kept stdout. So if the stream breaks, or any of this is Unavailable, the coordinator starts
// over with new ids. Isolate waits while the runner has another, as do all other operations in the runner. It is a
// Conflict while an execution runs, Unsupported without a StepRoom, and TooLarge if the limits do not fit.
type Isolate struct {
	Step Step `json:"step"`
	// Peer reads what the step writes to its stdout, and the other way round.
	Peer *Step `json:"peer,omitempty"`
}

// Steps returns the step, and then its peer if it has one.
func (i Isolate) Steps() []Step {
	if i.Peer == nil {
		return []Step{i.Step}
	}
	return []Step{i.Step, *i.Peer}
}

// Step describes one sandbox. Its limits bound the program and its descendants; StepRoom.Share fills in those that are 0.
type Step struct {
	// ID is also that of its execution.
	ID           string    `json:"id"`
	Isolation    Isolation `json:"isolation"`
	MemoryLimit  int64     `json:"memoryLimit,omitempty"` // bytes, as are the next two
	StackLimit   int64     `json:"stackLimit,omitempty"`  // 0 keeps the runner's
	WriteLimit   int64     `json:"writeLimit,omitempty"`  // of stdout, stderr and files together
	ProcessLimit int64     `json:"processLimit,omitempty"`
	// KeepStdout keeps all of its stdout on the node, for wire.Copy.StdoutOf.
	KeepStdout bool `json:"keepStdout,omitempty"`
}

const (
	// SupervisorMemory is set aside for the runner's supervisor, and again for that of each step's sandbox.
	SupervisorMemory = 8 << 20
	// MaxStepOutput bounds what the driver holds of one stream for the coordinator, in bytes.
	MaxStepOutput = 32<<20 + 1
	// MaxKeptStdout bounds all the stdout that is kept for one runner, in bytes.
	MaxKeptStdout = 256 << 20
)

// StepRoom is what a step and its peer share: the limits of their runner. Disk is 0 if it has none.
type StepRoom struct {
	Memory    int64 `json:"memory"`
	Disk      int64 `json:"disk,omitempty"`
	Processes int64 `json:"processes"`
}

// Share returns the steps with each limit that was left out set to an equal share of what the others leave. If their limits do
// not fit, the error is TooLarge and names the field.
//
// The coordinator calls it only to refuse a run early, and sends the limits as they were given. The driver first takes off
// what the runner's own processes hold.
func (r StepRoom) Share(steps ...Step) ([]Step, error) {
	const megabyte = 1 << 20
	shared := append([]Step(nil), steps...)
	share := func(name, unitName string, room, unit int64, limit func(*Step) *int64) error {
		left, open := room, int64(0)
		for i := range shared {
			// No limit counts for more than it takes to exceed the room, so that the sum cannot overflow.
			if left -= min(*limit(&shared[i]), max(room, 0)+1); *limit(&shared[i]) == 0 {
				open++
			}
		}
		if left < open*unit {
			return wire.Failf(wire.TooLarge, "%s: the runner has room for %d %s, which a step shares with its peer", name, max(room, 0)/unit, unitName)
		}
		for i := range shared {
			if *limit(&shared[i]) == 0 {
				*limit(&shared[i]) = left / open / unit * unit
			}
		}
		return nil
	}
	const anyDisk = 1 << 60
	overhead := int64(len(steps)+1) * SupervisorMemory
	return shared, cmp.Or(
		share("memoryLimit", "MB beside the supervisors", r.Memory-overhead, megabyte, func(s *Step) *int64 { return &s.MemoryLimit }),
		share("writeLimit", "bytes", cmp.Or(r.Disk, anyDisk), 1, func(s *Step) *int64 { return &s.WriteLimit }),
		share("processLimit", "processes", r.Processes, 1, func(s *Step) *int64 { return &s.ProcessLimit }),
	)
}

// DropStdout follows a Route, and deletes the kept stdout of those executions. Otherwise that stays until the runner ends.
// The answer is Done.
type DropStdout struct {
	IDs []string `json:"ids"`
}

func (Isolate) Kind() wire.Kind    { return KindIsolate }
func (DropStdout) Kind() wire.Kind { return KindDropStdout }
