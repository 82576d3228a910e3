package jobs

import (
	"maps"
	"slices"

	"nereus/coordinator/internal/cause"
)

// unplacedWork is work of one group that has no allocation.
type unplacedWork struct {
	group   string
	count   int
	problem string
}

const notScheduled = "Nomad's scheduler has not placed it yet"

func (f Facts) unplaced() (unplaced []unplacedWork) {
	if f.Job.Stop && !f.Job.Parent() { // children outlive their parent's stop
		return nil
	}
	byJob := map[string][]cause.Evaluation{f.Job.ID: nil}
	for _, e := range f.Evaluations {
		byJob[e.JobID] = append(byJob[e.JobID], e)
	}
	for _, id := range slices.Sorted(maps.Keys(byJob)) {
		unplaced = append(unplaced, f.unplacedOf(byJob[id], f.missing())...)
	}
	return unplaced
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

// fillsItsPlace reports whether an allocation counts as placed. One that has failed does: the failure is for its verdict
// to tell.
func (f Facts) fillsItsPlace(alloc cause.Allocation) bool {
	if f.Job.Type == "batch" && alloc.Finished() {
		return alloc.NextAllocation == ""
	}
	return !alloc.Stopping() && alloc.ClientStatus != "lost" && alloc.NextAllocation == ""
}

func (f Facts) unplacedOf(evaluations []cause.Evaluation, missing map[string]int) (unplaced []unplacedWork) {
	newest := cause.Newest(evaluations)
	failures := newest.Failures()
	// A blocked evaluation copies the shortfall of the one that created it, but not the number of queued allocations.
	newestComplete := cause.Newest(slices.DeleteFunc(slices.Clone(evaluations), func(e cause.Evaluation) bool { return e.Status != "complete" }))
	for _, name := range slices.Sorted(maps.Keys(failures)) {
		count := max(1, missing[name], newestComplete.QueuedAllocations[name])
		unplaced = append(unplaced, unplacedWork{name, count, failures[name].String()})
	}
	// Until the scheduler has seen a new version, the allocations of the old one prove nothing.
	waiting := slices.ContainsFunc(evaluations, func(e cause.Evaluation) bool {
		return e.Status == "pending" && e.TriggeredBy == "job-register"
	})
	for _, group := range f.Job.TaskGroups {
		if _, failed := failures[group.Name]; !failed && (waiting || missing[group.Name] > 0) {
			unplaced = append(unplaced, unplacedWork{group.Name, max(0, missing[group.Name]), notScheduled})
		}
	}
	return unplaced
}
