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

// Account judges a job. It never reads Nomad's job summary, which counts finished allocations as queued.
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
		runs := Runs(alloc, f.Nodes[alloc.NodeID], f.Reports[alloc.ID])
		job.Tasks = append(job.Tasks, runs...)
		*counter(groups.get(alloc.TaskGroup), alloc, runs)++
	}
	for _, gap := range f.gaps() {
		group := groups.get(gap.group)
		group.Unplaced, group.Problem, job.Placed = group.Unplaced+gap.count, gap.problem, false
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

// counter returns the one count that an allocation belongs to. A driver's ending overrides Nomad's "running".
func counter(group *client.JobGroup, alloc cause.Allocation, runs []client.Task) *int {
	if slices.ContainsFunc(runs, timedOut) { // Nomad calls that complete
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
	switch over, expected := allEnded(runs); {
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

func timedOut(run client.Task) bool {
	return run.Verdict != nil && run.Verdict.Reason == verdict.TimedOut
}

// allEnded reports whether the newest run of each task was seen to end, and whether all of those ends were expected.
func allEnded(runs []client.Task) (over, expected bool) {
	newest := map[string]client.Task{}
	for _, run := range runs {
		newest[run.Name] = run
	}
	expected = true
	for _, run := range newest {
		if run.Verdict == nil || run.Verdict.Cause == UnknownHow || run.Verdict.Cause == neverStarted {
			return false, false
		}
		expected = expected && run.Verdict.Expected
	}
	return true, expected
}
