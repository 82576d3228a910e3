package jobs

import (
	"maps"
	"slices"

	"nereus/coordinator/internal/cause"
)

// gap is work of one group that has no allocation.
type gap struct {
	group   string
	count   int
	problem string
}

const notScheduled = "Nomad's scheduler has not placed it yet"

func (f Facts) gaps() (gaps []gap) {
	if f.Job.Stop && !f.Job.Parent() { // children outlive their parent's stop
		return nil
	}
	byJob := map[string][]cause.Evaluation{f.Job.ID: nil}
	for _, e := range f.Evaluations {
		byJob[e.JobID] = append(byJob[e.JobID], e)
	}
	for _, id := range slices.Sorted(maps.Keys(byJob)) {
		gaps = append(gaps, f.gapsOf(byJob[id], f.missing())...)
	}
	return gaps
}

// missing compares the counts that the job asks for with its allocations. Only an evaluation can tell what a system job
// or a child lacks.
func (f Facts) missing() map[string]int {
	missing := map[string]int{}
	if f.Job.EveryNode() || f.Job.Parent() {
		return missing
	}
	for _, group := range f.Job.TaskGroups {
		missing[group.Name] = group.Count
	}
	for _, alloc := range f.Allocations {
		if f.fillsItsPlace(alloc) {
			missing[alloc.TaskGroup]--
		}
	}
	return missing
}

// fillsItsPlace holds for an allocation that has failed, too: it was placed, and its verdict says the rest.
func (f Facts) fillsItsPlace(alloc cause.Allocation) bool {
	if f.Job.Type == "batch" && alloc.Finished() {
		return alloc.NextAllocation == ""
	}
	return !alloc.Stopping() && alloc.ClientStatus != "lost" && alloc.NextAllocation == ""
}

func (f Facts) gapsOf(evaluations []cause.Evaluation, missing map[string]int) (gaps []gap) {
	judged := cause.Newest(evaluations)
	failures := judged.Failures()
	// An evaluation that has not run repeats the cause of the one that made it, and not its counts.
	counted := cause.Newest(slices.DeleteFunc(slices.Clone(evaluations), func(e cause.Evaluation) bool { return e.Status != "complete" }))
	for _, name := range slices.Sorted(maps.Keys(failures)) {
		count := max(1, missing[name], counted.QueuedAllocations[name])
		gaps = append(gaps, gap{name, count, failures[name].String()})
	}
	// Until the scheduler has seen a new version, the allocations of the old one prove nothing.
	waiting := slices.ContainsFunc(evaluations, func(e cause.Evaluation) bool {
		return e.Status == "pending" && e.TriggeredBy == "job-register"
	})
	for _, group := range f.Job.TaskGroups {
		if _, failed := failures[group.Name]; !failed && (waiting || missing[group.Name] > 0) {
			gaps = append(gaps, gap{group.Name, max(0, missing[group.Name]), notScheduled})
		}
	}
	return gaps
}
