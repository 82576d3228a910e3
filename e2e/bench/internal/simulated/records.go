package simulated

import (
	"encoding/json"
	"fmt"
	"io"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"nereus/shared/link"
)

// slot is a dispatched job with its one allocation.
type slot struct {
	id, allocID, runnerID string
	meta                  map[string]string
	node                  *driver
	index                 uint64
	created               time.Time
	// The list entries are encoded once: Nomad's servers would not share the coordinator's cores.
	jobEntry, allocEntry []byte
}

// The records have every field of Nomad's, since reading them is much of the coordinator's work.

func (s *slot) job(parent *nomad.Job) *nomad.Job {
	job := *parent
	job.ID, job.Name, job.ParentID, job.Meta, job.Dispatched = &s.id, &s.id, parent.ID, s.meta, true
	job.Status, job.CreateIndex, job.ModifyIndex, job.JobModifyIndex = new("running"), &s.index, &s.index, &s.index
	return &job
}

func jobStub(job *nomad.Job) *nomad.JobListStub {
	return &nomad.JobListStub{
		ID: *job.ID, Name: *job.Name, Namespace: nomad.DefaultNamespace, Type: *job.Type, Status: *job.Status, Meta: job.Meta,
		Datacenters: job.Datacenters, ParameterizedJob: !job.Dispatched,
		JobSummary:  &nomad.JobSummary{JobID: *job.ID, Summary: map[string]nomad.TaskGroupSummary{"runner": {Running: 1}}},
		CreateIndex: *job.CreateIndex, ModifyIndex: *job.ModifyIndex, JobModifyIndex: *job.JobModifyIndex,
	}
}

func (s *slot) allocation(running bool) *nomad.AllocationListStub {
	alloc := &nomad.AllocationListStub{
		ID: s.allocID, EvalID: s.allocID, Name: s.id + ".runner[0]", Namespace: nomad.DefaultNamespace, JobID: s.id, JobType: "batch",
		NodeID: s.node.nodeID, NodeName: s.node.name, TaskGroup: "runner", DesiredStatus: "run", ClientStatus: "pending",
		CreateIndex: s.index + 1, ModifyIndex: s.index + 1, CreateTime: s.created.UnixNano(), ModifyTime: s.created.UnixNano(),
	}
	if running {
		event := func(kind, text string, details map[string]string) *nomad.TaskEvent {
			return &nomad.TaskEvent{Type: kind, Time: s.created.UnixNano(), DisplayMessage: text, Details: details}
		}
		alloc.ClientStatus, alloc.ClientDescription, alloc.ModifyIndex = "running", "Tasks are running", s.index+2
		alloc.TaskStates = map[string]*nomad.TaskState{"runner": {State: "running", StartedAt: s.created, Events: []*nomad.TaskEvent{
			event("Received", "Task received by client", nil),
			event("Task Setup", "Building Task Directory", map[string]string{"message": "Building Task Directory"}),
			event("Driver", "Runner "+s.runnerID+" is ready", map[string]string{link.RunnerIDAnnotation: s.runnerID}),
			event("Started", "Task started by client", nil),
		}}}
	}
	return alloc
}

func (d *driver) record() *nomad.NodeListStub {
	return &nomad.NodeListStub{
		ID: d.nodeID, Name: d.name, Status: nomad.NodeStatusReady, SchedulingEligibility: nomad.NodeSchedulingEligible, ModifyIndex: 1,
		Drivers: map[string]*nomad.DriverInfo{link.DriverName: {
			Detected: true, Healthy: true, Attributes: map[string]string{link.DriverIDAttribute: link.DriverID(d.token)},
		}},
	}
}

type record interface {
	*nomad.Job | *nomad.JobListStub | *nomad.AllocationListStub | *nomad.NodeListStub
}

func encode[R record](r R) []byte {
	text, err := json.Marshal(r)
	if err != nil {
		panic(err)
	}
	return text
}

func event(index uint64, topic, kind string, payload []byte) []byte {
	return fmt.Appendf(nil, `{"Index":%d,"Events":[{"Topic":%q,"Type":%q,"Index":%[1]d,"Payload":{%[2]q:%[4]s}}]}`+"\n", index, topic, kind, payload)
}

func writeList(w io.Writer, records [][]byte) {
	_, _ = io.WriteString(w, "[")
	for i, r := range records {
		if i > 0 {
			_, _ = io.WriteString(w, ",")
		}
		_, _ = w.Write(r)
	}
	_, _ = io.WriteString(w, "]")
}
