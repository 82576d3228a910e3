// Package sandbox is the seam between a task's life and whatever runs its container. Package task decides what is to
// happen and records it. A Sandbox carries it out, and knows nothing of journals, claims or Nomad's calls.
package sandbox

import (
	"context"
	"errors"
	"io"
	"net"
	"strconv"
	"time"

	"nereus/driver/internal/cgroup"
	"nereus/driver/internal/disk"
	"nereus/driver/internal/ending"
	"nereus/driver/internal/engine"
	"nereus/driver/internal/spec"
	"nereus/shared/link"
)

// State is what this driver process knows of a sandbox. It only advances.
type State int

// The states, in order.
const (
	// Unseen has not been started, or was started by an earlier driver and has not been looked at since.
	Unseen State = iota
	// Running was seen to run.
	Running
	// Exited no longer runs.
	Exited
)

// ErrNotRunning is a signal for a sandbox that has exited, or is gone.
var ErrNotRunning = errors.New("the sandbox does not run")

// Sandbox is one container, which is started at most once. Its methods are safe for concurrent use.
type Sandbox interface {
	// Start makes it run. If an earlier driver died during the same call, Start carries on from there. The error is a
	// *StartError.
	Start(context.Context, Request) (Started, error)
	// Adopt takes the place of Start for a sandbox that an earlier driver started. It does not block.
	Adopt(Started)
	// Wait returns nil once it is Exited, or else the context's error.
	Wait(context.Context) error
	// Explain adds what the sandbox knows of its exit to the facts from the task's record. Call it after Wait.
	Explain(context.Context, ending.Task) ending.Task
	// Kill sends a signal, such as "SIGTERM" or "15", to its first process. The empty one is the image's stop signal.
	Kill(ctx context.Context, signal string) error
	// Remove kills it and removes all that it has on the node. It is safe to repeat, and works after Close.
	Remove(context.Context) error
	// Close frees what this process holds for it. The sandbox itself stays as it is.
	Close()

	// State returns the state without a new look.
	State() State
	// Refresh looks at the sandbox, in case news of it was lost. If that fails, the state stays as it is.
	Refresh(context.Context)
	// Defect returns why the sandbox was unfit for a client at the last look, if it was.
	Defect() error

	Probe
}

// Host has the node's sandboxes of one kind.
type Host interface {
	// NewSandbox returns a sandbox, and touches nothing on the node. Close it.
	NewSandbox(Config) Sandbox
	// List returns all that the node has of this driver's sandboxes, and of what is left of them.
	List(context.Context) ([]Listed, error)
	// RemoveListed removes something that no task has any longer. It is safe to repeat.
	RemoveListed(context.Context, Listed) error
	// Lacks says whether the node is sure to have no sandbox with that id.
	Lacks(ctx context.Context, id string) bool
}

// Listed is a sandbox that is on the node, wholly or in part.
type Listed struct {
	// ID is the sandbox's, as far as labels and names tell; see IsOwn.
	ID string
	// ContainerID is set for a container of Docker's.
	ContainerID string
	Running     bool
}

// IsOwn says whether it belongs to the sandbox with its ID, whose container is ownID. Labels do not prove that, because
// an image from `docker commit` passes them on. Until the own container's id is known, they must do.
func (l Listed) IsOwn(ownID string) bool {
	return ownID == "" || l.ContainerID == "" || l.ContainerID == ownID
}

// Probe reaches into a sandbox, and has no bearing on its state.
type Probe interface {
	// Memory returns what the kernel has done about its memory, also after its exit.
	Memory() cgroup.Memory
	// WrittenBytes returns the size of the files that it has written.
	WrittenBytes(context.Context) (int64, error)
	// Quota returns its disk, or nil if the kernel sets no limit on what it writes.
	Quota() disk.Quota
	Sample(context.Context) (engine.Sample, error)
	// Address returns its IP address, or nothing if it has none of its own.
	Address(context.Context) (string, error)
	// Exec starts a further process. Close the result.
	Exec(ctx context.Context, command []string, terminal bool) (Process, error)
}

// Process is a process that Exec started. Writing to it sends input.
type Process interface {
	io.Writer
	CloseInput() error
	Resize(ctx context.Context, rows, columns uint) error
	// Wait copies all output and returns the exit code.
	Wait(ctx context.Context, stdout, stderr io.Writer) (int, error)
	Close()
}

// Config names a sandbox, which may or may not exist on the node.
type Config struct {
	// ID is unique on the node, and becomes part of names and paths.
	ID string
	// Slot is the same for the sandboxes that follow one another in a slot, and has the form of an ID. One of them is
	// removed before the next starts. What they share, such as the slot's disk, stays until the slot is released.
	Slot    string
	Kind    link.Sandbox
	Created time.Time
	// DiskLimit is in bytes; 0 is no limit.
	DiskLimit int64
	// Networked says that it needs the filtered network for runners.
	Networked bool
	// KnownKills is how many of the kernel's kills for memory were counted before.
	KnownKills uint64
	// OnMemory, if set, hears readings of a running sandbox's Memory that may show a further kill. It must not block.
	OnMemory func(cgroup.Memory)
	// Started is as much as is on record of an earlier Start.
	Started Started
}

// Request says what to run.
type Request struct {
	Task spec.Task
	// ImageID is the image of the slot's earlier runners, if it had any. It then takes the place of the image's name.
	ImageID string
	// Supervisor and SocketDir are host paths, and for runners only.
	Supervisor, SocketDir string
	// Progress takes a few lines for users, such as those of a pull.
	Progress func(line string)
}

// Started describes a sandbox that was started.
type Started struct {
	ContainerID, ImageID string
	Time                 time.Time
	Ports                []link.Port
	// Slice says that its cgroup is one of systemd's.
	Slice bool
	// SocketHint names a likely cause, should the supervisor not reach its socket. Adopt does not need it.
	SocketHint string
}

// HostPorts returns the ports of Started.
func HostPorts(published []engine.Port) (ports []link.Port) {
	for _, port := range published {
		ports = append(ports, link.Port{Exposed: port.Container, HostAddress: net.JoinHostPort(port.HostIP, strconv.Itoa(port.HostPort))})
	}
	return ports
}

// StartError is a failed start.
type StartError struct {
	Err error
	// Retryable says that trying again can help.
	Retryable bool
	// NodeFault says that another node would probably not share the failure.
	NodeFault bool
	// Stalled says that the runtime did not answer. The start may yet take effect, and Remove would stall as well.
	Stalled bool
}

// AsStartError classifies a failure by what package engine knows of it.
func AsStartError(err error) *StartError {
	return &StartError{
		Err: err, Retryable: engine.Retryable(err), NodeFault: engine.NodeFault(err), Stalled: errors.Is(err, engine.ErrUnavailable),
	}
}

func (e *StartError) Error() string { return e.Err.Error() }

func (e *StartError) Unwrap() error { return e.Err }
