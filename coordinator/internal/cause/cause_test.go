package cause

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func second(n int64) time.Time { return time.Unix(1000+n, 0) }

func TestOfStop(t *testing.T) {
	life := Lifetime{Task: "t", Started: second(1), Ended: second(50)}
	stopped := func(description string, transition Transition) Allocation {
		return Allocation{DesiredStatus: "stop", DesiredDescription: description, DesiredTransition: transition, CreateTime: second(0).UnixNano()}
	}
	drained := func(from, to int64, status string) *Node {
		return &Node{LastDrain: &Drain{second(from), second(to), status}}
	}
	withEvent := func(state, kind string, at int64) Allocation {
		events := []TaskEvent{{Type: kind, Time: second(at).UnixNano()}}
		return Allocation{DesiredStatus: "run", TaskStates: map[string]TaskState{"t": {State: state, Events: events}}}
	}
	killed := func(description string, event TaskEvent) Allocation {
		event.Type, event.Time = "Killing", second(45).UnixNano()
		states := map[string]TaskState{"t": {State: "dead", Events: []TaskEvent{event}}}
		return Allocation{DesiredStatus: "run", ClientStatus: "complete", ClientDescription: description, TaskStates: states}
	}
	const exceeded = "allocation exceeded max_run_duration"
	timedOut := killed(exceeded, TaskEvent{DisplayMessage: exceeded})
	timedOutThenStopped := timedOut
	timedOutThenStopped.DesiredStatus = "stop"
	restartedAt := func(at int64) Allocation {
		events := []TaskEvent{{Type: "Restart Signaled", Time: second(-1).UnixNano()}, {Type: "Restarting", Time: second(at).UnixNano()}}
		return Allocation{DesiredStatus: "run", TaskStates: map[string]TaskState{"t": {State: "running", Events: events}}}
	}
	migrated := stopped("alloc is being migrated", Transition{Migrate: true})
	for _, tc := range []struct {
		name  string
		alloc Allocation
		node  *Node
		want  string // empty while Nomad shows no reason
	}{
		{"job stop", stopped("alloc not needed due to job update", Transition{}), &Node{}, "stopped"},
		{"job stop during a drain", stopped("alloc not needed due to job update", Transition{}), drained(40, 40, "draining"), "stopped"},
		{"drain under way", migrated, drained(40, 40, "draining"), "drained"},
		{"drain that the client acted on late", migrated, drained(10, 15, "complete"), "drained"},
		{"drain cancelled just after the stop", migrated, drained(40, 51, "canceled"), "drained"},
		{"drain cancelled at about the time of the stop", migrated, drained(40, 49, "canceled"), "drained (inferred)"},
		{"alloc stop", migrated, &Node{}, "stopped"},
		{"alloc stop on a node drained before the allocation began", migrated, drained(-20, -10, "complete"), "stopped"},
		{"alloc stop after a cancelled drain", migrated, drained(10, 15, "canceled"), "stopped"},
		{"alloc stop before a drain", migrated, drained(60, 60, "draining"), "stopped"},
		{"alloc stop marked as such, during a drain", stopped("", Transition{true, true}), drained(40, 40, "draining"), "stopped"},
		{"migration without the node's record", migrated, nil, "drained (inferred)"},
		{"preemption", Allocation{DesiredStatus: "evict"}, &Node{}, "preempted"},
		{"node down", stopped("alloc is lost since its node is down", Transition{}), &Node{}, "node_lost"},
		{"alloc restart", withEvent("running", "Restart Signaled", 49), &Node{}, "restarted"},
		{"the restart that began this run", restartedAt(0), &Node{}, ""},
		{"the same, in a record that ends with the signal", withEvent("running", "Restart Signaled", 0), &Node{}, ""},
		{"a restart that was signalled just before a refill", restartedAt(51), &Node{}, "restarted"},
		{"a sibling failed", withEvent("dead", "Sibling Task Failed", 49), &Node{}, "stopped"},
		{"max_run_duration", timedOut, &Node{}, "timed_out: " + exceeded},
		{"max_run_duration, and then a job stop", timedOutThenStopped, &Node{}, "timed_out: " + exceeded},
		{"max_run_duration, before the task's event", Allocation{ClientStatus: "complete", ClientDescription: exceeded}, nil, "timed_out: " + exceeded},
		{"a sidecar stopped before another task timed out", killed(exceeded, TaskEvent{DisplayMessage: "Sent interrupt"}), &Node{}, "stopped"},
		{"a template failed", killed("", TaskEvent{DisplayMessage: "Template failed", FailsTask: true}), &Node{}, "failed: Template failed"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			why, known := OfStop(tc.alloc, tc.node, life)
			require.Equal(t, tc.want, why.String())
			require.Equal(t, known, len(why.Evidence) > 0)
		})
	}
}

func TestUnplaced(t *testing.T) {
	filtered := Shortfall{NodesFiltered: 3, ConstraintFiltered: map[string]int{"missing drivers": 3}}
	full := Shortfall{NodesExhausted: 1, DimensionExhausted: map[string]int{"memory": 1}}
	failed := func(kind string, index uint64, shortfall Shortfall) Evaluation {
		return Evaluation{Type: kind, Status: "complete", CreateIndex: index, FailedTGAllocs: map[string]Shortfall{"g": shortfall}}
	}
	for _, tc := range []struct {
		name        string
		evaluations []Evaluation
		want        string
	}{
		{"a system job's filtered nodes", []Evaluation{failed("system", 1, filtered)}, ""},
		{"a system job's full node", []Evaluation{failed("system", 1, full)}, `group "g": memory exhausted on 1 node`},
		{"no eligible node", []Evaluation{failed("batch", 1, filtered)}, `group "g": no node is eligible: 3 nodes filtered by "missing drivers"`},
		{"no node at all", []Evaluation{failed("batch", 1, Shortfall{})}, `group "g": no node is eligible`},
		{"still blocked", []Evaluation{failed("batch", 1, full), {Status: "blocked", CreateIndex: 2}}, `group "g": memory exhausted on 1 node`},
		{"placed since", []Evaluation{{Status: "complete", CreateIndex: 2}, failed("batch", 1, full)}, ""},
	} {
		t.Run(tc.name, func(t *testing.T) { require.Equal(t, tc.want, Unplaced(tc.evaluations)) })
	}
}

func TestEachShortageIsWordedOnce(t *testing.T) {
	dimensions := map[string]int{"cpu": 1, "memory exhausted": 2, "network: reserved port collision http=80": 1}
	require.Equal(t, "cpu exhausted on 1 node, memory exhausted on 2 nodes, network: reserved port collision http=80 on 1 node",
		Shortfall{NodesExhausted: 4, DimensionExhausted: dimensions}.String())
}
