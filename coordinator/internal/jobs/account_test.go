package jobs

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/coordinator/internal/cause"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

func job(kind string, count int) cause.Job {
	return cause.Job{ID: "j", Type: kind, TaskGroups: []cause.TaskGroup{{Name: "g", Count: count}}}
}

// alloc has one task, whose events are a second apart.
func alloc(desired, status string, events ...cause.TaskEvent) cause.Allocation {
	for i := range events {
		events[i].Time = second(i + 1).UnixNano()
	}
	return cause.Allocation{
		ID: "a", JobID: "j", TaskGroup: "g", DesiredStatus: desired, ClientStatus: status,
		TaskStates: map[string]cause.TaskState{"t": {Events: events}},
	}
}

func second(n int) time.Time { return time.Unix(int64(1000+n), 0) }

var (
	started = cause.TaskEvent{Type: "Started"}
	killing = cause.TaskEvent{Type: "Killing"}
	timeout = cause.TaskEvent{Type: "Killing", DisplayMessage: "allocation exceeded max_run_duration"}
)

func exit(code int, message string) cause.TaskEvent {
	return cause.TaskEvent{Type: "Terminated", ExitCode: code, Message: message}
}

func report(created int, reason verdict.Reason) link.Task {
	task := link.Task{ID: "r", Name: "t", AllocID: "a", State: link.Running, Created: second(created)}
	if reason != "" {
		task.State, task.Verdict = link.Ended, new(verdict.New(reason, verdict.FromDriver, second(created+1), "fact"))
	}
	return task
}

func evaluated(kind string, index uint64, queued int, shortfall *cause.Shortfall) cause.Evaluation {
	e := cause.Evaluation{JobID: "j", Type: kind, Status: "complete", CreateIndex: index, QueuedAllocations: map[string]int{"g": queued}}
	if shortfall != nil {
		e.FailedTGAllocs = map[string]cause.Shortfall{"g": *shortfall}
	}
	return e
}

func TestCountsAndPlacement(t *testing.T) {
	type allocs = []cause.Allocation
	type evals = []cause.Evaluation
	running := alloc("run", "running", started)
	filtered := &cause.Shortfall{NodesFiltered: 3, ConstraintFiltered: map[string]int{"distinct_property": 3}}
	exhausted := &cause.Shortfall{NodesExhausted: 2, DimensionExhausted: map[string]int{"memory": 2}}
	stopped := job("service", 1)
	stopped.Stop = true
	periodic := job("batch", 1)
	periodic.Periodic = &struct{}{}
	blocked := evaluated("system", 2, 0, exhausted)
	blocked.Status = "blocked"
	ranLater, cancelled := evaluated("system", 1, 0, nil), evaluated("system", 3, 0, exhausted)
	ranLater.ModifyIndex, cancelled.ModifyIndex, cancelled.Status = 4, 5, "canceled"
	timedOut := alloc("run", "complete", started, timeout, exit(137, ""))
	child := evaluated("batch", 1, 1, exhausted)
	child.JobID = "j/periodic-1"

	for _, tc := range []struct {
		name   string
		facts  Facts
		placed bool
		want   client.JobGroup
	}{
		{
			"a finished run is not queued, whatever its evaluation said",
			Facts{Job: job("batch", 1), Allocations: allocs{alloc("run", "complete", started, exit(0, ""))}, Evaluations: evals{evaluated("batch", 1, 1, nil)}},
			true, client.JobGroup{Complete: 1},
		},
		{
			"filtered nodes are no failure of a system job",
			Facts{Job: job("system", 1), Allocations: allocs{running}, Evaluations: evals{evaluated("system", 1, 0, filtered)}},
			true, client.JobGroup{Running: 1},
		},
		{
			"exhausted nodes are",
			Facts{Job: job("system", 1), Evaluations: evals{evaluated("system", 1, 2, exhausted), blocked}},
			false, client.JobGroup{Unplaced: 2, Problem: "memory exhausted on 2 nodes"},
		},
		{
			"a count that no node is eligible for is",
			Facts{Job: job("service", 3), Allocations: allocs{running}, Evaluations: evals{evaluated("service", 1, 0, filtered)}},
			false, client.JobGroup{Running: 1, Unplaced: 2, Problem: `no node is eligible: 3 nodes filtered by "distinct_property"`},
		},
		{
			"a later evaluation ends a shortfall",
			Facts{Job: job("service", 1), Allocations: allocs{running}, Evaluations: evals{evaluated("service", 2, 0, nil), evaluated("service", 1, 1, exhausted)}},
			true, client.JobGroup{Running: 1},
		},
		{
			"so does one that was made earlier and ran later",
			Facts{Job: job("system", 1), Allocations: allocs{running}, Evaluations: evals{ranLater, evaluated("system", 2, 1, exhausted), cancelled}},
			true, client.JobGroup{Running: 1},
		},
		{
			"a version that the scheduler has not seen is not placed",
			Facts{Job: job("system", 1), Allocations: allocs{running}, Evaluations: evals{{JobID: "j", Status: "pending", TriggeredBy: "job-register", CreateIndex: 1}}},
			false, client.JobGroup{Running: 1, Problem: notScheduled},
		},
		{
			"a lost allocation leaves its place empty",
			Facts{Job: job("service", 1), Allocations: allocs{alloc("stop", "lost", started)}},
			false, client.JobGroup{Lost: 1, Unplaced: 1, Problem: notScheduled},
		},
		{
			"an allocation told to stop does not count as running",
			Facts{Job: stopped, Allocations: allocs{alloc("stop", "running", started)}},
			true, client.JobGroup{Stopping: 1},
		},
		{
			"a driver's ending overrides running",
			Facts{Job: job("service", 1), Allocations: allocs{running}, Reports: map[string][]link.Task{"a": {report(0, verdict.OOMKilled)}}},
			true, client.JobGroup{Failed: 1},
		},
		{"a timeout is a failure, though Nomad says complete", Facts{Job: job("batch", 1), Allocations: allocs{timedOut}}, true, client.JobGroup{Failed: 1}},
		{"a parent wants no allocation of its own", Facts{Job: periodic}, true, client.JobGroup{}},
		{
			"a parent lacks what its children lack",
			Facts{Job: periodic, Evaluations: evals{child}},
			false, client.JobGroup{Unplaced: 1, Problem: "memory exhausted on 2 nodes"},
		},
	} {
		t.Run(tc.name, func(t *testing.T) {
			tc.want.Name = "g"
			got := Account(tc.facts)
			require.Equal(t, []client.JobGroup{tc.want}, got.Groups)
			require.Equal(t, tc.placed, got.Placed)
		})
	}
}

func TestADrainCancelledWhileATaskShutsDownStillEndedIt(t *testing.T) {
	slow := alloc("stop", "complete", started, killing, exit(137, "stopped"))
	slow.DesiredTransition.Migrate = true
	slow.TaskStates["t"].Events[2].Time = second(30).UnixNano()
	node := &cause.Node{LastDrain: &cause.Drain{StartedAt: second(1), UpdatedAt: second(3), Status: "canceled"}}
	require.Equal(t, "drained", Course(Tasks(slow, node, nil)[0]))
}

func TestTasks(t *testing.T) {
	oom := exit(137, "")
	oom.Details.OOMKilled = "true"
	timedOut := "timed_out: " + timeout.DisplayMessage
	stoppedByDriver := cause.TaskEvent{Type: "Driver", DisplayMessage: "Ended: stopped"}
	badTemplate := cause.TaskEvent{Type: "Killing", DisplayMessage: "Template failed", FailsTask: true}
	setupFailure := cause.TaskEvent{Type: "Setup Failure", SetupError: "no disk"}
	for _, tc := range []struct {
		name    string
		alloc   cause.Allocation
		reports []link.Task
		want    []string
	}{
		{"placed", cause.Allocation{DesiredStatus: "run", ClientStatus: "pending"}, nil, []string{"starting"}},
		{"restarted after a failure", alloc("run", "running", started, exit(3, ""), started), nil, []string{"failed 3", "running"}},
		{"Docker's flag", alloc("run", "failed", started, oom), nil, []string{"oom_killed"}},
		{"137 after a stop", alloc("stop", "complete", started, killing, exit(137, "")), nil, []string{"stopped"}},
		{
			"137 alone", alloc("run", "failed", started, exit(137, "")), nil,
			[]string{"failed 137 (inferred): its own exit or a kill; only a driver's report tells which"},
		},
		{"137 with the driver's word", alloc("run", "failed", started, exit(137, "killed_externally: signal 9")), nil, []string{"killed_externally: signal 9"}},
		{"137 after the driver's event", alloc("run", "complete", started, cause.TaskEvent{Type: "Driver", DisplayMessage: "Ended: inactive"}, exit(137, "")), nil, []string{"inactive"}},
		{"another driver's word", alloc("run", "failed", started, exit(1, "failed to wait: gone")), nil, []string{"failed 1"}},
		{"a restart on request", alloc("run", "running", started, cause.TaskEvent{Type: "Restart Signaled"}, exit(137, ""), started), nil, []string{"restarted", "running"}},
		{"a failure before a later stop", alloc("stop", "failed", started, exit(1, ""), killing), nil, []string{"failed 1"}},
		{"a timeout", alloc("run", "complete", started, timeout, exit(0, "")), nil, []string{timedOut}},
		{"a timeout that the driver took for a stop", alloc("run", "complete", started, timeout), []link.Task{report(0, verdict.Stopped)}, []string{timedOut}},
		{"a timeout after the driver's event", alloc("run", "complete", started, timeout, stoppedByDriver), nil, []string{timedOut}},
		{"a timeout before the start", alloc("run", "complete", timeout), nil, []string{"timed_out: " + neverStarted}},
		{"a template that fails later", alloc("run", "failed", started, badTemplate, exit(137, "")), nil, []string{"failed 137: Template failed"}},
		{"a template that fails at once", alloc("run", "failed", badTemplate), nil, []string{"start_failed: Template failed"}},
		{"a lost node", alloc("stop", "lost", started), nil, []string{"node_lost: " + UnknownHow}},
		{"a report in the place of an event", alloc("run", "failed", started, exit(137, "")), []link.Task{report(0, verdict.EngineRestarted)}, []string{"engine_restarted"}},
		{"a report refined by Nomad", alloc("evict", "running", started), []link.Task{report(0, verdict.Stopped)}, []string{"preempted"}},
		{"a run that the driver forgot", alloc("run", "running", started, exit(3, ""), started), []link.Task{report(3, "")}, []string{"failed 3", "running"}},
		{
			"a start that never reached the driver", alloc("run", "failed", started, exit(0, ""), setupFailure),
			[]link.Task{report(0, verdict.Completed)}, []string{"completed", "start_failed: no disk"},
		},
	} {
		t.Run(tc.name, func(t *testing.T) {
			var got []string
			for _, task := range Tasks(tc.alloc, nil, tc.reports) {
				got = append(got, Course(task))
			}
			require.Equal(t, tc.want, got)
		})
	}
}

func slotEvent(state string) cause.TaskEvent {
	return cause.TaskEvent{Type: "Driver", Details: cause.EventDetails{Slot: state}}
}

func TestAVacantSlotRuns(t *testing.T) {
	got := Account(Facts{
		Job: cause.Job{ID: "j"}, Allocations: []cause.Allocation{alloc("run", "running", started, slotEvent("open"))},
		Reports: map[string][]link.Task{"a": {report(5, verdict.OOMKilled)}},
	})
	require.Equal(t, []client.JobGroup{{Name: "g", Running: 1}}, got.Groups)
	require.Equal(t, "oom_killed", Course(got.Tasks[0]))
}

func TestASlotsExitIsARunnersVerdictOnlyWithAMessage(t *testing.T) {
	open, closed := slotEvent("open"), slotEvent("closed")
	for want, slot := range map[string]cause.Allocation{
		"running":                                alloc("run", "running", started, open),
		"completed: the slot ended while vacant": alloc("run", "complete", started, open, closed, exit(0, "")),
		"stopped: the slot ended while vacant":   alloc("stop", "complete", started, open, killing, exit(0, ""), closed),
		"stopped":                                alloc("stop", "complete", started, open, killing, closed, exit(137, "stopped")),
		"start_failed: no room":                  alloc("run", "failed", started, open, closed, exit(1, "start_failed: no room")),
	} {
		tasks := Tasks(slot, nil, nil)
		require.Len(t, tasks, 1, want)
		require.Equal(t, want, Course(tasks[0]))
	}
}
