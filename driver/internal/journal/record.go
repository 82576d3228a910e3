package journal

import (
	"cmp"
	"time"

	"nereus/driver/internal/spec"
	"nereus/shared/link"
	"nereus/shared/wire"
)

// Task is all that the driver must remember of a runner or a plain task.
type Task struct {
	link.Task
	// NomadID is Nomad's id for this start of the task.
	NomadID string `json:"nomadId"`
	// SlotID is the id of the first task in its slot, and empty in that one's own record.
	SlotID string `json:"slotId,omitempty"`
	// Ordinal counts the runners of a slot that was opened, from 1. It is 0 in a slot that ends with its task.
	Ordinal     int    `json:"ordinal,omitempty"`
	ContainerID string `json:"containerId,omitempty"`
	ImageID     string `json:"imageId,omitempty"`
	BootID      string `json:"bootId"`
	MemoryLimit int64  `json:"memoryLimit,omitempty"` // bytes
	DiskLimit   int64  `json:"diskLimit,omitempty"`   // bytes
	// Slice says that the task's cgroup is one of systemd's.
	Slice bool `json:"slice,omitempty"`
	// Networked marks a runner that needs the node's packet filter.
	Networked bool `json:"networked,omitempty"`
	// JudgedKills is the kernel's count of kills for memory when an execution was last judged.
	JudgedKills uint64 `json:"judgedKills,omitempty"`
	// KillSightings are what the verdicts of executions have made of those kills, oldest first.
	KillSightings []KillSighting `json:"killSightings,omitempty"`
	// StopAsked is when Nomad asked for a stop. It is written before the signal is sent, so that a driver which finds the
	// container dead after a crash knows why.
	StopAsked time.Time `json:"stopAsked,omitzero"`
	// A crash may also come before the signal, and Nomad may never ask again. So that stop explains no exit after StopLapses.
	StopLapses time.Time `json:"stopLapses,omitzero"`
	// Signalled are the signals that Nomad has had sent, each written before it was.
	Signalled []int `json:"signalled,omitempty"`
}

// Slot returns the id of the task's slot.
func (t *Task) Slot() string { return cmp.Or(t.SlotID, t.ID) }

// IsRefill says that the driver started the runner at a coordinator's request, and not at Nomad's.
func (t *Task) IsRefill() bool { return t.Ordinal > 1 }

// Slot is an open slot. Its record never changes, and is deleted when it closes.
type Slot struct {
	ID     string    `json:"id"`
	Opened time.Time `json:"opened"`
	// Refill is Nomad's request without its secrets.
	Refill spec.Task `json:"refill"`
}

// KillSighting says that the kernel's count of kills for memory rose from After to UpTo while one execution ran.
type KillSighting struct {
	After uint64 `json:"after,omitempty"`
	UpTo  uint64 `json:"upTo"`
	// Fatal says that one of those kills explains the execution's end, and Inferred that this is not proved.
	Fatal    bool `json:"fatal,omitempty"`
	Inferred bool `json:"inferred,omitempty"`
}

// Execution is all that the driver must remember of one command in a runner.
type Execution struct {
	link.Execution
	Session wire.Session `json:"session,omitzero"`
	// SentKill says that a client had SIGKILL sent to it.
	SentKill bool `json:"sentKill,omitempty"`
	// Cancel is why the driver itself cancelled it.
	Cancel *Cancel `json:"cancel,omitempty"`
}

// Cancel is the driver's decision to end an execution, which becomes the cause in its verdict.
type Cancel struct {
	Cause    string `json:"cause"`
	Expected bool   `json:"expected,omitempty"`
}

// Contents is everything in a journal.
type Contents struct {
	Tasks      []*Task
	Executions []*Execution
	Slots      []*Slot
	// Forgotten holds the highest revisions among the endings that were dropped.
	Forgotten link.Revisions
}

func (c Contents) changes() map[key]Change {
	changes := map[key]Change{}
	add := func(change Change) { changes[change.key] = change }
	add(PutForgotten(c.Forgotten))
	for _, task := range c.Tasks {
		add(PutTask(task))
	}
	for _, execution := range c.Executions {
		add(PutExecution(execution))
	}
	for _, slot := range c.Slots {
		add(PutSlot(slot))
	}
	return changes
}

// Change is one write. The record in it must not be changed afterwards.
type Change struct {
	key       key
	task      *Task
	execution *Execution
	slot      *Slot
	forgotten *link.Revisions
}

// key names a record. The empty one stands for Contents.Forgotten.
type key struct{ task, execution, slot string }

// PutForgotten stores Contents.Forgotten.
func PutForgotten(forgotten link.Revisions) Change { return Change{forgotten: &forgotten} }

// PutTask stores a task.
func PutTask(task *Task) Change { return Change{key: key{task: task.ID}, task: task} }

// DeleteTask removes a task, but not its executions.
func DeleteTask(id string) Change { return Change{key: key{task: id}} }

// PutExecution stores an execution.
func PutExecution(execution *Execution) Change {
	return Change{key: key{task: execution.RunnerID, execution: execution.ID}, execution: execution}
}

// DeleteExecution removes an execution.
func DeleteExecution(execution *Execution) Change {
	return Change{key: key{task: execution.RunnerID, execution: execution.ID}}
}

// PutSlot stores an open slot.
func PutSlot(slot *Slot) Change { return Change{key: key{slot: slot.ID}, slot: slot} }

// DeleteSlot removes a slot, but not its tasks.
func DeleteSlot(id string) Change { return Change{key: key{slot: id}} }
