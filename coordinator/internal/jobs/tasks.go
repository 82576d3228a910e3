package jobs

import (
	"maps"
	"slices"
	"time"

	"nereus/coordinator/client"
	"nereus/coordinator/internal/cause"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

// Runs returns each start of each of an allocation's tasks, oldest first within a task. A driver's report stands in the
// place of what Nomad says of the same start. The node is nil where its record is missing.
func Runs(alloc cause.Allocation, node *cause.Node, reports []link.Task) []client.Task {
	reported := map[string][]link.Task{}
	for name := range alloc.TaskStates {
		reported[name] = nil
	}
	for _, report := range reports {
		reported[report.Name] = append(reported[report.Name], report)
	}
	if len(reported) == 0 {
		reported[alloc.TaskGroup] = nil // no client has taken it up, so only its group has a name
	}
	var runs []client.Task
	for _, name := range slices.Sorted(maps.Keys(reported)) {
		runs = append(runs, task{alloc, node, name}.merge(reported[name])...)
	}
	return runs
}

// task is one task of an allocation.
type task struct {
	alloc cause.Allocation
	node  *cause.Node
	name  string
}

func (t task) merge(reports []link.Task) []client.Task {
	seen := t.fromEvents()
	if len(reports) == 0 {
		return seen
	}
	slices.SortFunc(reports, func(a, b link.Task) int { return a.Created.Compare(b.Created) })
	var runs []client.Task
	for _, run := range seen { // those that the driver has forgotten; both times are of the node's clock
		if v := run.Verdict; v != nil && (v.ExitCode != nil || v.Reason == verdict.StartFailed) && v.Time.Before(reports[0].Created) {
			runs = append(runs, run)
		}
	}
	for _, report := range reports {
		runs = append(runs, t.fromReport(report))
	}
	// A restart can fail before the driver is called.
	last, newest := seen[len(seen)-1], reports[len(reports)-1].Verdict
	if newest != nil && newest.Reason != verdict.StartFailed && last.Verdict != nil &&
		last.Verdict.Reason == verdict.StartFailed && last.Verdict.Time.After(newest.Time) {
		runs = append(runs, last)
	}
	return runs
}

func (t task) run(state client.State) client.Task {
	return client.Task{
		Name: t.name, State: state, AllocationID: t.alloc.ID, JobID: t.alloc.JobID, NodeID: t.alloc.NodeID, NodeName: t.alloc.NodeName,
	}
}

func ended(run client.Task, v verdict.Verdict) client.Task {
	run.State, run.Verdict = client.Ended, &v
	return run
}

func (t task) fromReport(report link.Task) client.Task {
	run := t.run(client.State(report.State))
	run.ID, run.Image, run.Created, run.Started = report.ID, report.Image, report.Created, report.Started
	switch {
	case report.Verdict == nil:
		return run
	case report.Settled:
		return ended(run, *report.Verdict)
	}
	return ended(run, t.refined(*report.Verdict, report.Started))
}

func (t task) refined(v verdict.Verdict, started time.Time) verdict.Verdict {
	if why, ok := cause.OfStop(t.alloc, t.node, cause.Run{Task: t.name, Started: started, Ended: v.Time}); ok {
		return v.Refine(why)
	}
	return v
}

// Course returns a run's verdict in one line, or its state while it has none.
func Course(run client.Task) string {
	if run.Verdict == nil {
		return string(run.State)
	}
	return run.Verdict.String()
}
