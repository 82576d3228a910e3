package wire

import (
	"slices"
	"time"
)

// Limits of one runner. Past the counts, Prepare or the first Attach fails with TooMany.
const (
	MaxRunning  = 32 // executions that run at once
	MaxPrepared = 64 // executions that wait for their first Attach
	// InputWindow is how much input a client may send beyond the last Ack. The supervisor always has room for that
	// much, so input that the program does not read never blocks the frames behind it.
	InputWindow = 128 << 10
	// PreparedLifetime is how long an execution waits for its first Attach before it is forgotten.
	PreparedLifetime = 10 * time.Minute
	// MaxArgumentSize is the kernel's limit on a command, an argument or a variable, in bytes.
	MaxArgumentSize = 128<<10 - 1
	// MaxProgramSize bounds Spec.ProgramSize. A Spec within it can be sent, whatever its bytes.
	MaxProgramSize = 512 << 10
)

// Spec describes a program to run.
type Spec struct {
	// Command is run by /bin/bash -c, or by /bin/sh in an image without bash. Args, instead, is run without a shell.
	// With neither, the shell runs an empty command and exits with 0.
	Command    string   `json:"command,omitempty"`
	Args       []string `json:"args,omitempty"`
	Env        []string `json:"env,omitempty"` // NAME=value, over the image's variables
	Dir        string   `json:"dir,omitempty"`
	Privileged bool     `json:"privileged,omitempty"`
	// Pipes replaces the terminal of stdin and stdout. Stderr is always a pipe, and its bytes travel unchanged.
	Pipes        bool          `json:"pipes,omitempty"`
	Size         Size          `json:"size,omitzero"`
	TimeLimit    time.Duration `json:"timeLimit,omitempty"`
	CPUTimeLimit time.Duration `json:"cpuTimeLimit,omitempty"`
	// Detached starts the program at Prepare and lets it outlive its clients. Its newest output is retained whether
	// acknowledged or not; it waits for a slow client only while one is attached.
	Detached bool `json:"detached,omitempty"`
	// AwaitClient makes a detached program wait for its first client as for a slow one. An older driver or supervisor ignores it.
	AwaitClient bool `json:"awaitClient,omitempty"`
	// OutputLimit is how much of each stream leaves the runner. The program runs on, and the supervisor drops the rest.
	// An older driver or supervisor ignores it, so the client must still cut what it receives.
	OutputLimit OutputSizes `json:"outputLimit,omitzero"`
	// StdinFile is a regular file to read in place of the client's input. It needs Pipes, and is found as a Download's Path is,
	// with the program's rights. The driver refuses it as Unsupported unless the supervisor's Hello has StdinFiles.
	StdinFile string `json:"stdinFile,omitempty"`
}

// ProgramSize counts the bytes of command, arguments and variables as the kernel does: each with one more for its end.
func (s Spec) ProgramSize() int {
	size := len(s.Command) + 1
	for _, text := range slices.Concat(s.Args, s.Env) {
		size += len(text) + 1
	}
	return size
}

// OutputSizes is a number of bytes for each output stream. As a limit, 0 means none.
type OutputSizes struct {
	Stdout int64 `json:"stdout,omitempty"`
	Stderr int64 `json:"stderr,omitempty"`
}

// Size is a terminal's size in characters.
type Size struct {
	Rows    uint16 `json:"rows"`
	Columns uint16 `json:"columns"`
}

// Session identifies one client of an execution, across any number of connections.
type Session struct {
	Coordinator string `json:"coordinator"` // the instance that holds the client's WebSocket
	ID          string `json:"id"`
}

// Offsets counts bytes of each stream from the program's start.
type Offsets struct {
	Stdin  int64 `json:"stdin,omitempty"`
	Stdout int64 `json:"stdout,omitempty"`
	Stderr int64 `json:"stderr,omitempty"`
}

// Prepare registers an execution, and is answered by its Status. Repeating it changes nothing; repeating the ID with
// another Digest is a Conflict.
type Prepare struct {
	ID     string `json:"id"`
	Digest string `json:"digest"`
	Spec   Spec   `json:"spec"`
	// OOMKills is the kernel's count of kills in the runner, set by the driver. Status returns the value that came with
	// the frame that started the program, so that a restarted driver still knows it.
	OOMKills uint64 `json:"oomKills,omitempty"`
}

// Attach connects to an execution and, the first time, starts it. It is answered by Attached, then by Chunks of output
// and Acks of input, and at last by the ended Status, after all output. The client sends Chunks of input, Acks of
// output and InputEnd; it may do so before Attached has come.
//
// A new Attach ends the connection of the one before with a Conflict. Only the first session may attach again to an
// execution that is not detached; for others it is NotFound. A lost connection never ends the program.
type Attach struct {
	ID      string  `json:"id"`
	Session Session `json:"session"`
	From    Offsets `json:"from"` // of the output; it also acknowledges all before it
	// Again marks the repetition of an Attach to a detached execution. If another session has attached since, it is a
	// Conflict: a coordinator that was cut off must not take the program from the client's new connection.
	Again bool `json:"again,omitempty"`
	// Prepare, if set, is done first, which saves a round trip.
	Prepare *Prepare `json:"prepare,omitempty"`
	// Peek reads the retained output of a detached execution and its present Status, and disturbs no client.
	Peek     bool   `json:"peek,omitempty"`
	OOMKills uint64 `json:"oomKills,omitempty"` // as in Prepare
	// KeepStdout has the driver keep all of stdout on the node, for Copy.StdoutOf, so the Spec must set no limit on that
	// stream. The client gets this many bytes of it, and after those only the last byte of each Chunk, to acknowledge.
	KeepStdout int64 `json:"keepStdout,omitempty"`
}

// Attached accepts an Attach.
type Attached struct {
	// Received is the offset of the next byte of input that the supervisor wants.
	Received int64 `json:"received"`
	Pipes    bool  `json:"pipes,omitempty"`
	Detached bool  `json:"detached,omitempty"`
}

// Ack frees what was held before its offsets: output when the client sends it, input when the supervisor does.
type Ack Offsets

// InputEnd closes stdin after Offset bytes. On a terminal it types the end-of-file character, once.
type InputEnd struct {
	Offset int64 `json:"offset"`
}

// Control acts on an execution, and is answered by its Status. On one that has ended it does nothing.
type Control struct {
	ID     string `json:"id"`
	Cancel bool   `json:"cancel,omitempty"` // kill the program and every descendant; the answer follows their end
	Signal int    `json:"signal,omitempty"` // sent to the program's process group
	Resize *Size  `json:"resize,omitempty"`
}

// Watch is answered by the Status of every execution that the supervisor remembers, then Done, then a Status whenever
// one starts, ends or is forgotten unstarted. Only the driver sends it.
type Watch struct{}

// Phase is an execution's state. It only advances.
type Phase string

// The phases, in order.
const (
	Prepared Phase = "prepared"
	Running  Phase = "running"
	Ended    Phase = "ended"
)

// Kill says why the supervisor killed a program.
type Kill string

// The supervisor's reasons to kill.
const (
	KilledAtTimeLimit Kill = "time_limit"
	KilledAtCPULimit  Kill = "cpu_limit"
	KilledOnRequest   Kill = "request"
)

// Usage is what an execution consumed, descendants included.
type Usage struct {
	Wall       time.Duration `json:"wall"`
	CPU        time.Duration `json:"cpu"`
	PeakMemory int64         `json:"peakMemory"` // bytes, without the page cache
}

// Status is what the supervisor saw of an execution. The driver makes the verdict of it.
type Status struct {
	ID       string    `json:"id"`
	Digest   string    `json:"digest"`
	Summary  string    `json:"summary"` // the command's first 200 bytes
	Phase    Phase     `json:"phase"`
	Detached bool      `json:"detached,omitempty"`
	Session  Session   `json:"session,omitzero"`
	OOMKills uint64    `json:"oomKills,omitempty"`
	Written  Offsets   `json:"written,omitzero"`
	Started  time.Time `json:"started,omitzero"`
	Ended    time.Time `json:"ended,omitzero"`
	// Dropped is what the program wrote past Spec.OutputLimit. Written does not include it.
	Dropped OutputSizes `json:"dropped,omitzero"`

	// The rest is set once it has ended.
	ExitCode   int    `json:"exitCode,omitempty"` // if Signal is 0
	Signal     int    `json:"signal,omitempty"`
	Kill       Kill   `json:"kill,omitempty"`
	StartError string `json:"startError,omitempty"`
	Usage      Usage  `json:"usage,omitzero"`
	// LeftProcesses says whether any of its descendants lived on. It is nil from an older supervisor.
	LeftProcesses *bool `json:"leftProcesses,omitempty"`
}

func (Prepare) Kind() Kind  { return KindPrepare }
func (Attach) Kind() Kind   { return KindAttach }
func (Attached) Kind() Kind { return KindAttached }
func (Ack) Kind() Kind      { return KindAck }
func (InputEnd) Kind() Kind { return KindInputEnd }
func (Control) Kind() Kind  { return KindControl }
func (Watch) Kind() Kind    { return KindWatch }
func (Status) Kind() Kind   { return KindStatus }
