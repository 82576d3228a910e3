package fleet

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"nereus/coordinator/internal/cause"
	"nereus/shared/link"
)

// scene is a fleet with two linked nodes, "a" and "b", whose actions a test answers by hand.
type scene struct {
	*Fleet
	t     *testing.T
	nomad Listing
	index uint64
	// others are further coordinators, which get Nomad's events too.
	others []*Fleet
}

func newScene(t *testing.T, pools ...Environment) *scene {
	s := &scene{t: t, index: 100}
	for _, name := range []string{"a", "b"} {
		n := cause.Node{ID: name, Name: name, Status: "ready", ModifyIndex: 1}
		n.Drivers.Nereus.Attributes = map[string]string{link.DriverIDAttribute: "driver-" + name}
		s.nomad.Nodes = append(s.nomad.Nodes, n)
	}
	for _, env := range pools {
		s.nomad.Definitions = append(s.nomad.Definitions, Definition{Environment: env, Revision: "r1", CreateIndex: 2, JobModifyIndex: 2})
	}
	s.restart("first")
	s.link("a")
	s.link("b")
	s.list()
	return s
}

func newFleet(instance string, now time.Time) *Fleet {
	return New(Settings{
		Instance: instance, Secret: "secret", ClaimWait: 10 * time.Second, NodeGrace: 5 * time.Minute,
		PlacementTimeout: time.Minute, Retention: time.Hour, ShrinkAfter: time.Minute,
	}, now)
}

func (s *scene) restart(instance string) {
	s.Fleet = newFleet(instance, time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC))
	s.leadIn(TermWithoutLock)
}

func (s *scene) leadIn(term uint64) { s.Lead(term, s.now.AddDate(1, 0, 0)) }

func (s *scene) fleets() []*Fleet { return append([]*Fleet{s.Fleet}, s.others...) }

func (s *scene) link(node string, snapshot ...link.Task) {
	s.Linked(link.Peer{DriverID: "driver-" + node, Version: link.Version}, link.Snapshot{Tasks: snapshot})
}

func (s *scene) list() { s.Listed(s.Mark(), s.nomad, func() {}) }

func (s *scene) wait(length time.Duration) { s.Advance(s.now.Add(length)) }

func only[A Action](actions []Action) (kept []A) {
	for _, action := range actions {
		if a, ok := action.(A); ok {
			kept = append(kept, a)
		}
	}
	return kept
}

func one[A Action](s *scene, actions []Action) A {
	s.t.Helper()
	kept := only[A](actions)
	require.Len(s.t, kept, 1, "among %+v", actions)
	return kept[0]
}

// accept stores a dispatched job and sends its event.
func (s *scene) accept(d Dispatch) Job {
	s.index++
	job := Job{ID: fmt.Sprint(JobID(d.Environment), "/dispatch-", s.index), Revision: "r1", Ticket: d.Ticket, CreateIndex: s.index, ModifyIndex: s.index}
	s.nomad.Jobs = append(s.nomad.Jobs, job)
	for _, f := range s.fleets() {
		f.JobChanged(job)
	}
	return job
}

// place puts a job on a node, and returns the idle runner that its driver would report.
func (s *scene) place(job Job, node string) link.Task {
	s.index++
	id := fmt.Sprint("runner-", s.index)
	alloc := cause.Allocation{
		ID: fmt.Sprint("alloc-", s.index), JobID: job.ID, NodeID: node, DesiredStatus: "run", ClientStatus: "running", ModifyIndex: s.index,
		TaskStates: map[string]cause.TaskState{TaskName: {Events: []cause.TaskEvent{{Details: cause.EventDetails{RunnerID: id}}}}},
	}
	s.nomad.Allocations = append(s.nomad.Allocations, alloc)
	for _, f := range s.fleets() {
		f.AllocationChanged(alloc)
	}
	return link.Task{ID: id, Revision: 1, State: link.Idle, Runner: true, Name: TaskName, AllocID: alloc.ID, JobID: job.ID, NodeID: node}
}

// fill answers every dispatch with an idle runner on node "a".
func (s *scene) fill(actions []Action) (runners []link.Task) {
	for dispatches := only[Dispatch](actions); len(dispatches) > 0; dispatches = only[Dispatch](s.Step()) {
		for _, d := range dispatches {
			runners = append(runners, s.place(s.accept(d), "a"))
			s.TaskReported("driver-a", runners[len(runners)-1])
		}
	}
	return runners
}

// grant answers a claim as its driver would.
func (s *scene) grant(ask Ask) link.Task {
	request, ok := ask.Request.(link.Claim)
	require.True(s.t, ok, "%+v is no claim", ask)
	runner := s.tasks[ask.TaskID].Task
	runner.State, runner.Lease = link.Claimed, &request.Lease
	runner.Revision++
	s.Answered(ask, runner, nil)
	return runner
}

func (s *scene) shown(environment int) Pool {
	p, ok := s.Pool(environment)
	require.True(s.t, ok)
	return p
}
