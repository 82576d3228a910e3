package fleet

import (
	"strconv"
	"strings"
)

const (
	// MinMemoryMB is the least limit under which a supervisor and a shell run reliably.
	MinMemoryMB = 16
	// JobPrefix starts the id of every environment's job, and so of every slot.
	JobPrefix = "nereus-env-"
	// TaskName names a slot's group and task.
	TaskName = "runner"
	// DeletedFact is the evidence of a runner that ended with its environment.
	DeletedFact = "the environment was deleted"
)

// Environment is what a user asks for.
type Environment struct {
	ID       int    `json:"id"`
	Image    string `json:"image"`
	PoolSize int    `json:"poolSize"`
	// MaxPoolSize, if above PoolSize, lets the pool follow demand.
	MaxPoolSize int    `json:"maxPoolSize,omitempty"`
	CPUMHz      int    `json:"cpuMHz"`
	MemoryMB    int    `json:"memoryMB"`
	Network     bool   `json:"network,omitempty"`
	Ports       []int  `json:"ports,omitempty"`
	Runtime     string `json:"runtime,omitempty"`
	// Processes and DiskMB are limits of its own. With 0, a runner has the operator's default.
	Processes int `json:"processes,omitempty"`
	DiskMB    int `json:"diskMB,omitempty"`
	// User names the image's unprivileged account, if that is not "user".
	User string `json:"user,omitempty"`
}

func (e Environment) followsDemand() bool { return e.MaxPoolSize > e.PoolSize }

// Ceilings are the most that the operator lets an environment ask for.
type Ceilings struct {
	Processes, DiskMB int
}

// Definition is an environment as Nomad stores it.
type Definition struct {
	Environment
	// Revision changes with everything that shapes a runner, and not with the pool's size.
	Revision string
	// Notice tells of a choice that the user might not expect.
	Notice string
	// Halted is why no slot may be dispatched from the job, such as an operator's stop.
	Halted                      string
	CreateIndex, JobModifyIndex uint64
}

// sameForSlots reports whether two definitions differ only in what does not bear on single slots, such as the pool's size.
func (d Definition) sameForSlots(other Definition) bool {
	return d.Revision == other.Revision && d.Halted == other.Halted && d.CreateIndex == other.CreateIndex
}

// JobID returns the id of an environment's job.
func JobID(environment int) string { return JobPrefix + strconv.Itoa(environment) }

// ParseJobID returns the environment that a job belongs to, and whether it is a slot rather than the environment's own.
func ParseJobID(job string) (environment int, isSlot, ok bool) {
	parent, _, isSlot := strings.Cut(job, "/")
	environment, err := strconv.Atoi(strings.TrimPrefix(parent, JobPrefix))
	return environment, isSlot, err == nil && JobID(environment) == parent
}
