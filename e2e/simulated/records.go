package simulated

import (
	"encoding/json"

	nomad "github.com/hashicorp/nomad/api"

	"nereus/shared/link"
)

// The records have every field of Nomad's, since reading them is much of the coordinator's work.

func jobStub(job *nomad.Job) *nomad.JobListStub {
	return &nomad.JobListStub{
		ID: *job.ID, Name: *job.Name, Namespace: nomad.DefaultNamespace, Type: *job.Type, Status: *job.Status, Stop: *job.Stop,
		Meta: job.Meta, Datacenters: job.Datacenters, ParameterizedJob: job.IsParameterized(),
		JobSummary:  &nomad.JobSummary{JobID: *job.ID, Summary: map[string]nomad.TaskGroupSummary{"runner": {Running: 1}}},
		CreateIndex: *job.CreateIndex, ModifyIndex: *job.ModifyIndex, JobModifyIndex: *job.JobModifyIndex,
	}
}

func pendingAllocation(task link.Task) *nomad.AllocationListStub {
	return &nomad.AllocationListStub{
		ID: task.AllocID, EvalID: task.AllocID, Name: task.JobID + "." + task.Name + "[0]", Namespace: task.Namespace,
		JobID: task.JobID, JobType: nomad.JobTypeBatch, NodeID: task.NodeID, NodeName: task.NodeName, TaskGroup: task.Name,
		DesiredStatus: nomad.AllocDesiredStatusRun, ClientStatus: nomad.AllocClientStatusPending, CreateTime: task.Created.UnixNano(),
	}
}

func markRunning(alloc *nomad.AllocationListStub, task link.Task, open bool) {
	state := &nomad.TaskState{State: "running", StartedAt: task.Created}
	add := func(kind, text string, details map[string]string) {
		state.Events = append(state.Events, &nomad.TaskEvent{Type: kind, Time: task.Created.UnixNano(), DisplayMessage: text, Details: details})
	}
	add("Received", "Task received by client", nil)
	add("Task Setup", "Building Task Directory", map[string]string{"message": "Building Task Directory"})
	if open {
		add("Driver", "The slot is open", map[string]string{link.SlotAnnotation: "open"})
	} else if task.Runner {
		add("Driver", "Runner "+task.ID+" is ready", map[string]string{link.RunnerIDAnnotation: task.ID})
	}
	add("Started", "Task started by client", nil)
	alloc.ClientStatus, alloc.ClientDescription = nomad.AllocClientStatusRunning, "Tasks are running"
	alloc.TaskStates = map[string]*nomad.TaskState{task.Name: state}
}

// record returns what Nomad knows of a node. The caller holds World.mu.
func (n *Node) record() *nomad.NodeListStub {
	node := &nomad.NodeListStub{
		ID: n.id, Name: n.Name, Status: nomad.NodeStatusReady, SchedulingEligibility: nomad.NodeSchedulingEligible, ModifyIndex: n.index,
		Drivers: map[string]*nomad.DriverInfo{link.DriverName: {
			Detected: true, Healthy: true, Attributes: map[string]string{link.DriverIDAttribute: link.DriverID(n.token)},
		}},
	}
	if !n.drainBegan.IsZero() {
		node.LastDrain = &nomad.DrainMetadata{StartedAt: n.drainBegan, UpdatedAt: n.drainBegan, Status: nomad.DrainStatusDraining}
	}
	return node
}

type record interface {
	*nomad.Job | *nomad.JobListStub | *nomad.AllocationListStub | *nomad.NodeListStub | *nomad.Variable | []*nomad.VariableMetadata
}

func encode[R record](r R) []byte {
	text, err := json.Marshal(r)
	if err != nil {
		panic(err)
	}
	return text
}
