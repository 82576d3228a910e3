package record

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"nereus/coordinator/internal/cause"
)

// Set holds records in the order in which they were found. One object may come in several versions.
type Set struct {
	Allocations []cause.Allocation
	Evaluations []cause.Evaluation
	Nodes       []cause.Node
	Jobs        []cause.Job
	Fragments   []Fragment
	// Summaries counts job summaries. Their numbers can be wrong, so they are recognised only to tell the user that.
	Summaries int
	Damage    []Damage
}

// shape holds the keys that tell the kinds of record apart, in every version of Nomad.
type shape struct {
	ID, JobID, ClientStatus, TriggeredBy, Datacenter, Status, TaskGroups, Summary, Type, Payload json.RawMessage
	State, Events, Time, DisplayMessage, ExitCode                                                json.RawMessage
}

// add reports whether the object was a record.
func (s *Set) add(object []byte, has shape) (known bool, err error) {
	switch {
	case has.Payload != nil && bytes.HasSuffix(has.Type, []byte(`Deregistered"`)) && bytes.HasPrefix(has.Type, []byte(`"Job`)):
		return true, decode("job event", object, s.addDeregistered)
	case has.JobID != nil && has.Summary != nil:
		s.Summaries++
		return true, nil
	case len(has.ID) <= len(`""`):
		return false, nil
	case has.ClientStatus != nil:
		return true, decode("allocation", object, s.addAllocation)
	case has.TriggeredBy != nil:
		return true, decode("evaluation", object, func(e cause.Evaluation) { s.Evaluations = append(s.Evaluations, e) })
	case has.Datacenter != nil && has.Status != nil:
		return true, decode("node", object, s.addNode)
	case has.Type != nil && bytes.HasPrefix(has.TaskGroups, []byte("[")):
		return true, decode("job", object, func(job cause.Job) { s.Jobs = append(s.Jobs, job) })
	}
	return false, nil
}

func decode[T any](kind string, object []byte, add func(T)) error {
	var value T
	err := json.Unmarshal(object, &value)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		field := mismatch.Field[strings.LastIndex(mismatch.Field, ".")+1:]
		return fmt.Errorf("the %s is damaged: %s is a %s, where Nomad writes %s", kind, field, mismatch.Value, mismatch.Type)
	} else if err != nil {
		return fmt.Errorf("the %s is damaged: %w", kind, err)
	}
	add(value)
	return nil
}

type jobEvent struct {
	Index   uint64
	Payload struct{ Job cause.Job }
}

// addDeregistered notes a job as stopped. The event of a purge carries the job as it was before, without that mark.
func (s *Set) addDeregistered(event jobEvent) {
	if job := event.Payload.Job; job.ID != "" {
		job.Stop, job.ModifyIndex = true, max(job.ModifyIndex, event.Index)
		s.Jobs = append(s.Jobs, job)
	}
}

type wholeAllocation struct {
	cause.Allocation
	Job *cause.Job
}

func (s *Set) addAllocation(whole wholeAllocation) {
	if whole.ClientStatus == "dead" { // the name of "complete" before Nomad 0.4
		whole.ClientStatus = "complete"
	}
	s.Allocations = append(s.Allocations, whole.Allocation)
	if whole.Job != nil {
		// This is the job as it was when the allocation was placed, so its counts may no longer hold.
		s.Jobs = append(s.Jobs, cause.Job{ID: whole.Job.ID, Namespace: whole.Job.Namespace, Type: whole.Job.Type})
	}
}

type wholeNode struct {
	cause.Node
	// Before Nomad 1.1 a node has only these, and only while it drains.
	Drain         bool
	DrainStrategy struct{ StartedAt time.Time }
}

func (s *Set) addNode(whole wholeNode) {
	if whole.Drain && whole.LastDrain == nil {
		whole.LastDrain = &cause.Drain{StartedAt: whole.DrainStrategy.StartedAt, Status: "draining"}
	}
	s.Nodes = append(s.Nodes, whole.Node)
}
