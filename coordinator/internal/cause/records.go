// Package cause reads Nomad's records for why it stopped something or could not place it. Its types decode from
// Nomad's JSON, whether that is a list entry, a whole object or an event's payload.
package cause

import (
	"slices"
	"time"

	"nereus/shared/link"
	"nereus/shared/verdict"
)

// Allocation is Nomad's record of one placement.
type Allocation struct {
	ID, JobID, Namespace, TaskGroup string
	NodeID, NodeName                string

	DesiredStatus, DesiredDescription string
	DesiredTransition                 Transition
	ClientStatus, ClientDescription   string
	PreemptedByAllocation             string
	NextAllocation                    string
	TaskStates                        map[string]TaskState

	CreateIndex, ModifyIndex uint64
	CreateTime, ModifyTime   int64 // Unix nanoseconds
}

// Transition is what Nomad's servers have marked an allocation for.
type Transition struct{ Migrate, Reschedule bool }

// TaskState is what Nomad's client reports of one task.
type TaskState struct {
	State  string
	Events []TaskEvent // the last ten, oldest first
}

// TaskEvent is a line of `nomad alloc status`.
type TaskEvent struct {
	Type           string
	Time           int64 // Unix nanoseconds
	DisplayMessage string
	Details        EventDetails
	FailsTask      bool
	// Old versions have these in place of a display message and details.
	Message, DriverError                       string
	SetupError, ValidationError, DownloadError string
	ExitCode, Signal                           int
}

// EventDetails are the details of a task event that Nereus reads.
type EventDetails struct {
	OOMKilled string `json:"oom_killed,omitempty"`
	RunnerID  string `json:"runner_id,omitempty"` // link.RunnerIDAnnotation
	Slot      string `json:"slot,omitempty"`      // link.SlotAnnotation
}

// Unknown reports whether there is no record of the allocation, but only of its tasks.
func (a Allocation) Unknown() bool {
	return a.ID == "" && a.ClientStatus == "" && a.DesiredStatus == ""
}

// Stopping reports whether the servers want the allocation gone.
func (a Allocation) Stopping() bool { return a.DesiredStatus == "stop" || a.DesiredStatus == "evict" }

// Finished reports whether the allocation's client has said that all its tasks ended.
func (a Allocation) Finished() bool {
	return a.ClientStatus == "complete" || a.ClientStatus == "failed"
}

// Live reports whether the allocation runs or is meant to.
func (a Allocation) Live() bool { return !a.Stopping() && !a.Finished() && a.ClientStatus != "lost" }

// RunnerID returns the newest runner that the driver announced in a task, if Nomad has heard of one.
func (a Allocation) RunnerID(task string) string {
	for _, event := range slices.Backward(a.TaskStates[task].Events) {
		if event.Details.RunnerID != "" {
			return event.Details.RunnerID
		}
	}
	return ""
}

// SlotEvent returns the newest event in which the driver has said that the allocation is an open slot, or has closed.
func (a Allocation) SlotEvent() (newest TaskEvent, found bool) {
	for _, state := range a.TaskStates {
		for _, event := range state.Events {
			if event.Details.Slot != "" && event.Time >= newest.Time {
				newest, found = event, true
			}
		}
	}
	return newest, found
}

// OpenSlot reports whether the allocation was last heard to go on after its runner's end.
func (a Allocation) OpenSlot() bool {
	event, _ := a.SlotEvent()
	return event.Details.Slot == "open"
}

// At returns when the event happened.
func (e TaskEvent) At() time.Time { return time.Unix(0, e.Time).UTC() }

// Text returns what the event says beyond its type.
func (e TaskEvent) Text() string {
	for _, text := range []string{e.DisplayMessage, e.DriverError, e.SetupError, e.ValidationError, e.DownloadError, e.Message} {
		if text != "" {
			return text
		}
	}
	return ""
}

// Evidence returns the event as a fact.
func (e TaskEvent) Evidence() verdict.Evidence {
	fact := e.Type
	if text := e.Text(); text != "" {
		fact += ": " + text
	}
	return verdict.Evidence{Source: verdict.FromNomad, Time: e.At(), Fact: fact}
}

// Node is Nomad's record of a client.
type Node struct {
	ID, Name              string
	Status                string
	SchedulingEligibility string
	LastDrain             *Drain
	Drivers               struct {
		Nereus Driver `json:"nereus"`
	}
	ModifyIndex uint64
}

// Drain is a node's latest drain.
type Drain struct {
	StartedAt, UpdatedAt time.Time // whole seconds
	Status               string
}

// Driver is the fingerprint of this project's driver on a node.
type Driver struct {
	Detected, Healthy bool
	HealthDescription string
	Attributes        map[string]string
}

// Draining reports whether a drain is under way.
func (n Node) Draining() bool { return n.LastDrain != nil && n.LastDrain.Status == "draining" }

// Ineligible reports whether the node is to get no new work.
func (n Node) Ineligible() bool { return n.SchedulingEligibility == "ineligible" }

// Ready reports whether the servers hear the node's heartbeat.
func (n Node) Ready() bool { return n.Status == "ready" }

// DriverID returns the id with which the node's driver links, or nothing if it has not been detected.
func (n Node) DriverID() string { return n.Drivers.Nereus.Attributes[link.DriverIDAttribute] }
