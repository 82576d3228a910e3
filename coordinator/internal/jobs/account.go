// Package jobs gives the true state of a Nomad job: counts from its allocations, placement judged by what is really
// unplaced, and each task's verdict.
package jobs

import (
	"cmp"
	"maps"
	"slices"

	"nereus/coordinator/client"
	"nereus/coordinator/internal/cause"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

// Facts is what is known of a job. Those of a parent include its children's allocations and evaluations.
type Facts struct {
	Job         cause.Job
	Allocations []cause.Allocation
	Evaluations []cause.Evaluation
	Nodes       map[string]*cause.Node // by id
	Reports     map[string][]link.Task // by allocation
}

// Account works out a job's state. It never reads Nomad's job summary, which counts finished allocations as queued.
func Account(f Facts) client.Job {
	job := client.Job{
		ID: f.Job.ID, Namespace: f.Job.Namespace, Type: f.Job.Type, Stopped: f.Job.Stop,
		Placed: true, Groups: []client.JobGroup{}, Tasks: []client.Task{},
	}
	groups := groupsByName{}
	for _, group := range f.Job.TaskGroups {
		groups.get(group.Name)
	}
	for _, alloc := range slices.SortedFunc(slices.Values(f.Allocations), byAge) {
		tasks := Tasks(alloc, f.Nodes[alloc.NodeID], f.Reports[alloc.ID])
		job.Tasks = append(job.Tasks, tasks...)
		*countOf(groups.get(alloc.TaskGroup), alloc, tasks)++
	}
	for _, work := range f.unplaced() {
		group := groups.get(work.group)
		group.Unplaced, group.Problem, job.Placed = group.Unplaced+work.count, work.problem, false
	}
	for _, name := range slices.Sorted(maps.Keys(groups)) {
		job.Groups = append(job.Groups, *groups[name])
	}
	return job
}

func byAge(a, b cause.Allocation) int {
	return cmp.Or(cmp.Compare(a.CreateIndex, b.CreateIndex), cmp.Compare(a.ID, b.ID))
}

type groupsByName map[string]*client.JobGroup

func (g groupsByName) get(name string) *client.JobGroup {
	if g[name] == nil {
		g[name] = &client.JobGroup{Name: name}
	}
	return g[name]
}

// countOf returns the one count that an allocation belongs to. Nomad hears of an ending later than the driver, so the
// tasks' verdicts go before its "running".
func countOf(group *client.JobGroup, alloc cause.Allocation, tasks []client.Task) *int {
	if slices.ContainsFunc(tasks, timedOut) { // Nomad calls that complete
		return &group.Failed
	}
	switch alloc.ClientStatus {
	case "complete":
		return &group.Complete
	case "failed":
		return &group.Failed
	case "lost":
		return &group.Lost
	}
	over, expected := allEnded(tasks)
	over = over && !alloc.OpenSlot() // which outlives its runners
	switch {
	case alloc.ClientStatus == "pending" && !alloc.Stopping():
		return &group.Starting
	case over && expected:
		return &group.Complete
	case over:
		return &group.Failed
	case alloc.Stopping():
		return &group.Stopping
	case alloc.ClientStatus == "unknown":
		return &group.Unknown
	}
	return &group.Running
}

func timedOut(task client.Task) bool {
	return task.Verdict != nil && task.Verdict.Reason == verdict.TimedOut
}

// allEnded reports whether the newest start of each task name was seen to end, and whether all of those ends were expected.
func allEnded(tasks []client.Task) (over, expected bool) {
	newest := map[string]client.Task{}
	for _, task := range tasks {
		newest[task.Name] = task
	}
	expected = true
	for _, task := range newest {
		if task.Verdict == nil || task.Verdict.Cause == UnknownHow || task.Verdict.Cause == neverStarted {
			return false, false
		}
		expected = expected && task.Verdict.Expected
	}
	return true, expected
}
