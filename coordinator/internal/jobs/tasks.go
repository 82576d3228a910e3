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

// Tasks returns one entry for each start of each of an allocation's tasks, by name and then oldest first. Where a driver
// has reported a start, its report replaces what Nomad's events say of it. The node is nil if its record is missing.
func Tasks(alloc cause.Allocation, node *cause.Node, reports []link.Task) []client.Task {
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
	var tasks []client.Task
	for _, name := range slices.Sorted(maps.Keys(reported)) {
		tasks = append(tasks, taskRecords{alloc, node, name}.merge(reported[name])...)
	}
	return tasks
}

// taskRecords is what Nomad has recorded of one task name in an allocation, over all its starts.
type taskRecords struct {
	alloc cause.Allocation
	node  *cause.Node
	name  string
}

// merge joins the starts that Nomad's events show with those that the driver has reported.
func (t taskRecords) merge(reports []link.Task) []client.Task {
	fromNomad := t.fromEvents()
	if len(reports) == 0 {
		return fromNomad
	}
	slices.SortFunc(reports, func(a, b link.Task) int { return a.Created.Compare(b.Created) })
	var tasks []client.Task
	for _, task := range fromNomad { // keep the starts that the driver has forgotten; both times are of the node's clock
		if v := task.Verdict; v != nil && (v.ExitCode != nil || v.Reason == verdict.StartFailed) && v.Time.Before(reports[0].Created) {
			tasks = append(tasks, task)
		}
	}
	for _, report := range reports {
		tasks = append(tasks, t.fromReport(report))
	}
	// A restart that failed before the driver was called is only in Nomad's events.
	last, newest := fromNomad[len(fromNomad)-1], reports[len(reports)-1].Verdict
	if newest != nil && newest.Reason != verdict.StartFailed && last.Verdict != nil &&
		last.Verdict.Reason == verdict.StartFailed && last.Verdict.Time.After(newest.Time) {
		tasks = append(tasks, last)
	}
	return tasks
}

func (t taskRecords) newTask(state client.State) client.Task {
	return client.Task{
		Name: t.name, State: state, AllocationID: t.alloc.ID, JobID: t.alloc.JobID, NodeID: t.alloc.NodeID, NodeName: t.alloc.NodeName,
	}
}

func ended(task client.Task, v verdict.Verdict) client.Task {
	task.State, task.Verdict = client.Ended, &v
	return task
}

func (t taskRecords) fromReport(report link.Task) client.Task {
	task := t.newTask(client.State(report.State))
	task.ID, task.Image, task.Created, task.Started = report.ID, report.Image, report.Created, report.Started
	switch {
	case report.Verdict == nil:
		return task
	case report.Settled:
		return ended(task, *report.Verdict)
	}
	return ended(task, t.refined(*report.Verdict, report.Started))
}

// refined adds Nomad's reason to a verdict of Stopped.
func (t taskRecords) refined(v verdict.Verdict, started time.Time) verdict.Verdict {
	if why, ok := cause.OfStop(t.alloc, t.node, cause.Lifetime{Task: t.name, Started: started, Ended: v.Time}); ok {
		return v.Refine(why)
	}
	return v
}

// Course returns a task's verdict in one line, or its state while it has none.
func Course(task client.Task) string {
	if task.Verdict == nil {
		return string(task.State)
	}
	return task.Verdict.String()
}
