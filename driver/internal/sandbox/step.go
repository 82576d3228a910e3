package sandbox

import (
	"context"
	"os"
	"strings"

	"nereus/driver/internal/cgroup"
	"nereus/driver/internal/disk"
	"nereus/shared/link"
)

// Isolator is a runner's Sandbox that can give steps sandboxes of their own.
type Isolator interface {
	// StepRoom returns what steps share, or nil if it cannot isolate them after all. Call it after Start or Adopt.
	StepRoom() *link.StepRoom
	// Freeze stops the runner's processes, until thaw is called or the runner is killed. It returns how many bytes of memory they
	// hold. Remove waits for thaw.
	Freeze(context.Context) (held int64, thaw func(), err error)
	// StartStep starts a step's sandbox with its supervisor, which ends it if it cannot reach the driver. The runner must be
	// frozen until the step is removed.
	StartStep(context.Context, StepRequest) (Step, error)
}

// Role tells the two sandboxes of steps apart that a runner can have at once.
type Role string

// Roles has that of a step, and that of its peer.
var Roles = []Role{"step", "peer"}

// ID derives the id of a step's sandbox, or disk, from its runner's. So whoever knows the runner finds what a step has left.
func (r Role) ID(runners string) string { return runners + "-" + string(r) }

// WithoutRole undoes Role.ID, and returns any other id as it is.
func WithoutRole(id string) string {
	for _, role := range Roles {
		id = strings.TrimSuffix(id, role.ID(""))
	}
	return id
}

// StepRequest says what a step's sandbox is made of.
type StepRequest struct {
	Role Role
	Step link.Step
	// SocketDir is a host path.
	SocketDir string
	// Stdio are the program's standard streams.
	Stdio [3]*os.File
}

// Step is the sandbox of an isolated step.
type Step interface {
	// Bind mounts a file of the node over an empty one.
	Bind(source *os.File, path string) error
	// Quota is the step's own disk, and FileBytes the sum of the sizes of its files there.
	Quota() disk.Quota
	FileBytes() int64
	// Confine puts the program, which the supervisor holds back, under the limits on memory and processes. It returns the cgroup
	// that measures the program and its descendants.
	Confine(limits link.Step) (*cgroup.Group, error)
	// Damage returns why it may have lacked some of its files, if it may.
	Damage() error
	// Remove kills it and removes all that it has on the node. What fails is tried again by the next Freeze, or with the runner.
	Remove() error
}
