package replay

import (
	"cmp"
	"maps"
	"slices"

	"nereus/coordinator/internal/cause"
	"nereus/coordinator/internal/jobs"
	"nereus/coordinator/internal/record"
)

// latest keeps the version of each record with the highest index, so that order and repeats in a stream do not matter.
// Of two with one index it keeps the later.
func latest[T any](versions []T, identify func(T) (id string, index uint64)) map[string]T {
	newest, indexes := map[string]T{}, map[string]uint64{}
	for _, version := range versions {
		if id, index := identify(version); index >= indexes[id] {
			newest[id], indexes[id] = version, index
		}
	}
	return newest
}

// latestAllocations also restores the task events that later versions dropped: Nomad keeps only ten.
func latestAllocations(versions []cause.Allocation) map[string]cause.Allocation {
	type taskKey struct{ alloc, name string }
	events := map[taskKey][]cause.TaskEvent{}
	for _, version := range versions {
		for name, state := range version.TaskStates {
			key := taskKey{version.ID, name}
			for _, event := range state.Events {
				if !slices.Contains(events[key], event) {
					events[key] = append(events[key], event)
				}
			}
		}
	}
	allocations := latest(versions, func(a cause.Allocation) (string, uint64) { return a.ID, a.ModifyIndex })
	for key, all := range events {
		slices.SortStableFunc(all, byTime)
		alloc := allocations[key.alloc]
		states := map[string]cause.TaskState{}
		maps.Copy(states, alloc.TaskStates)
		state := states[key.name]
		state.Events = all
		states[key.name], alloc.TaskStates = state, states
		allocations[key.alloc] = alloc
	}
	return allocations
}

func byTime(a, b cause.TaskEvent) int { return cmp.Compare(a.Time, b.Time) }

// byJob sorts the records into the facts of each job that has an allocation or an evaluation among them.
func byJob(set *record.Set, allocations []cause.Allocation) []*jobs.Facts {
	known := latest(set.Jobs, func(j cause.Job) (string, uint64) { return jobKey(j.Namespace, j.ID), j.ModifyIndex })
	all := map[string]*jobs.Facts{}
	factsOf := func(namespace, id string) *jobs.Facts {
		key := jobKey(namespace, id)
		if all[key] == nil {
			// Counts are left out, since a paste seldom has every allocation.
			job := cause.Job{ID: id, Namespace: namespace, Type: known[key].Type, Stop: known[key].Stop}
			all[key] = &jobs.Facts{Job: job, Nodes: map[string]*cause.Node{}}
		}
		return all[key]
	}
	nodes := latest(set.Nodes, func(n cause.Node) (string, uint64) { return n.ID, n.ModifyIndex })
	for _, alloc := range allocations {
		facts := factsOf(alloc.Namespace, alloc.JobID)
		if facts.Job.Stop && alloc.Live() { // a purge removes allocations without an event
			alloc.DesiredStatus, alloc.DesiredDescription = "stop", "its job was deregistered"
		}
		facts.Allocations = append(facts.Allocations, alloc)
		// A node's record that is older than the allocation says nothing of a later drain, so it counts as missing.
		if node, ok := nodes[alloc.NodeID]; ok && (node.ModifyIndex >= alloc.CreateIndex || node.Draining()) {
			facts.Nodes[node.ID] = &node
		}
	}
	for _, e := range inOrder(latest(set.Evaluations, func(e cause.Evaluation) (string, uint64) { return e.ID, e.ModifyIndex })) {
		facts := factsOf(e.Namespace, e.JobID)
		facts.Job.Type = cmp.Or(facts.Job.Type, e.Type)
		facts.Evaluations = append(facts.Evaluations, e)
	}
	return inOrder(all)
}

func jobKey(namespace, id string) string { return id + "\x00" + cmp.Or(namespace, "default") }

func inOrder[T any](byKey map[string]T) (values []T) {
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		values = append(values, byKey[key])
	}
	return values
}
