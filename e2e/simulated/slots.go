package simulated

import (
	"time"

	"github.com/google/uuid"
	nomad "github.com/hashicorp/nomad/api"

	"nereus/shared/link"
)

// slot is a job with its one allocation and that allocation's tasks.
type slot struct {
	node *Node
	task link.Task // its first, as that starts
	open bool

	// World.mu guards the rest.
	job   *nomad.Job
	alloc *nomad.AllocationListStub
	// The list entries are encoded ahead: Nomad's servers would not share the coordinator's cores.
	jobEntry, allocEntry []byte
}

// place puts a job on the next node, and announces the job, its placement and its start. The caller holds mu.
func (w *World) place(job *nomad.Job, task link.Task) *slot {
	node := w.Nodes[w.placements%len(w.Nodes)]
	w.placements++
	task.State, task.Created, task.Image = link.Starting, time.Now(), "simulated"
	task.JobID, task.AllocID, task.Namespace = *job.ID, uuid.NewString(), nomad.DefaultNamespace
	task.NodeID, task.NodeName = node.id, node.Name
	s := &slot{node: node, task: task, job: job, alloc: pendingAllocation(task)}
	s.open = task.Runner && !node.released && job.TaskGroups[0].Tasks[0].Env[link.RefillVariable] == "true"
	w.slots[*job.ID] = s

	job.CreateIndex = new(w.index + 1)
	w.jobChanged(job, "JobRegistered")
	s.jobEntry = encode(jobStub(job))
	s.alloc.CreateIndex = w.index + 1
	w.allocationChanged(s, "PlanResult")
	markRunning(s.alloc, task, s.open)
	w.allocationChanged(s, "AllocationUpdated")
	return s
}

// jobChanged and allocationChanged give a change its index, and announce it. The caller holds mu.
func (w *World) jobChanged(job *nomad.Job, kind string) {
	w.index++
	job.ModifyIndex, job.JobModifyIndex = new(w.index), new(w.index)
	w.publish("Job", kind, encode(job))
}

func (w *World) allocationChanged(s *slot, kind string) {
	w.index++
	s.alloc.ModifyIndex, s.alloc.ModifyTime = w.index, time.Now().UnixNano()
	s.allocEntry = encode(s.alloc)
	w.publish("Allocation", kind, s.allocEntry)
}

// kill has Nomad record a reason in an allocation, and then stop its task.
func (w *World) kill(s *slot, recordReason func(*nomad.AllocationListStub)) {
	w.mu.Lock()
	if w.slots[s.task.JobID] == s { // a purge leaves no allocation to write to
		recordReason(s.alloc)
		w.allocationChanged(s, "AllocationUpdated")
	}
	w.mu.Unlock()
	s.node.stop(s.task.AllocID)
}

// finish notes that a job's task has ended.
func (w *World) finish(jobID string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if s := w.slots[jobID]; s != nil {
		s.alloc.ClientStatus, s.alloc.TaskStates[s.task.Name].State = nomad.AllocClientStatusComplete, "dead"
		w.allocationChanged(s, "AllocationUpdated")
	}
}
