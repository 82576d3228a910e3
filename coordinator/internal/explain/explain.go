// Package explain answers "what happened to this id, and why?" from the drivers' records and from Nomad's.
package explain

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"nereus/coordinator/client"
	"nereus/coordinator/internal/caller"
	"nereus/coordinator/internal/cause"
	"nereus/coordinator/internal/control"
	"nereus/coordinator/internal/fleet"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

const (
	// shortIDLength is how much of an allocation's id Nomad's command line prints.
	shortIDLength = 8
	// A lookup reads at most so many allocations from Nomad, the newest, within nomadTimeout.
	maxAllocations = 20
	nomadTimeout   = 3 * time.Second
)

// Explanation is all that is known of an id.
type Explanation struct {
	// ID is the whole id, also if an allocation's was given in short.
	ID   string
	Kind client.Kind
	// Verdict is that of the execution, or of the newest task. It is nil while that one lives.
	Verdict *verdict.Verdict
	// Records are oldest first. Of a slot's runners they have only the latest.
	Records  []control.Record
	Timeline []verdict.Evidence
}

// Lookup explains the id of a runner, plain task, execution, allocation or job, among those that the caller may see. If
// Nomad cannot be read, the timeline says so and has the drivers' part alone.
func Lookup(ctx context.Context, coordinator *control.Coordinator, from caller.Caller, id string) (e Explanation, found bool, err error) {
	id = completeAllocationID(ctx, coordinator, from, id)
	records, err := coordinator.Describe(ctx, from, id)
	if err != nil || len(records) == 0 {
		return e, false, err
	}
	if from.Role != caller.Admin { // Nomad's events are the slot's, which serves other callers too
		return explanationOf(id, records, nil), true, nil
	}
	allocations, nomadErr := readAllocations(ctx, coordinator, records)
	e = explanationOf(id, records, allocations)
	if nomadErr != nil {
		e.note("Nomad's events are missing: " + nomadErr.Error())
	}
	return e, true, nil
}

func explanationOf(id string, records []control.Record, allocations []cause.Allocation) Explanation {
	e, newest := Explanation{ID: id, Records: records}, records[len(records)-1]
	e.Kind, e.Verdict = subject(id, newest)
	wholeSlot := e.Kind == client.KindAllocation || e.Kind == client.KindJob
	if newest.Runner && !wholeSlot {
		for i := range allocations {
			allocations[i] = untilEndOf(newest.Task, allocations[i])
		}
	}
	e.Timeline = timeline(id, records, allocations)
	if wholeSlot && slices.ContainsFunc(allocations, func(a cause.Allocation) bool { _, isSlot := a.SlotEvent(); return isSlot }) {
		e.note("the verdict is that of the slot's latest runner on record; ask for an earlier one by its id")
	}
	return e
}

func (e *Explanation) note(fact string) {
	e.Timeline = append(e.Timeline, verdict.Evidence{Source: verdict.FromCoordinator, Time: time.Now(), Fact: fact})
}

// completeAllocationID returns the whole id of the one allocation that begins with id, or else id.
func completeAllocationID(ctx context.Context, coordinator *control.Coordinator, from caller.Caller, id string) string {
	if len(id) != shortIDLength {
		return id
	}
	// While the list is incomplete, the search for the short id fails too, and says why.
	matches, _ := coordinator.ListRunners(ctx, func(task fleet.Entry) bool {
		return from.Sees(task.Task) && (strings.HasPrefix(task.AllocID, id) || task.JobID == id)
	})
	ambiguous := func(task fleet.Entry) bool { return task.AllocID != matches[0].AllocID || task.JobID == id }
	if len(matches) == 0 || slices.ContainsFunc(matches, ambiguous) {
		return id
	}
	return matches[0].AllocID
}

func readAllocations(ctx context.Context, coordinator *control.Coordinator, records []control.Record) ([]cause.Allocation, error) {
	ctx, cancel := context.WithTimeout(ctx, nomadTimeout)
	defer cancel()
	var allocations []cause.Allocation
	asked := map[string]bool{}
	for _, record := range slices.Backward(records) {
		if record.AllocID == "" || asked[record.AllocID] || len(asked) == maxAllocations {
			continue
		}
		asked[record.AllocID] = true
		allocation, _, err := coordinator.Nomad().Allocation(ctx, record.Namespace, record.AllocID)
		if err != nil {
			return allocations, err
		}
		if allocation = cmp.Or(allocation, record.Purged); allocation != nil {
			allocations = append(allocations, *allocation)
		}
	}
	return allocations, nil
}

// subject says what an id stands for in the newest of its records, and how that ended.
func subject(id string, newest control.Record) (client.Kind, *verdict.Verdict) {
	switch execution, isExecution := FindExecution(newest, id); {
	case isExecution:
		return client.KindExecution, execution.Verdict
	case id == newest.AllocID:
		return client.KindAllocation, newest.Verdict
	case id == newest.JobID:
		return client.KindJob, newest.Verdict
	default:
		return KindOf(newest.Task), newest.Verdict
	}
}

// KindOf tells a runner from a plain task.
func KindOf(task link.Task) client.Kind {
	if task.Runner {
		return client.KindRunner
	}
	return client.KindTask
}

// FindExecution returns a runner's execution by its id.
func FindExecution(runner control.Record, id string) (link.Execution, bool) {
	if i := slices.IndexFunc(runner.Executions, func(e link.Execution) bool { return e.ID == id }); i >= 0 {
		return runner.Executions[i], true
	}
	return link.Execution{}, false
}
