package api

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"nereus/coordinator/client"
	"nereus/coordinator/internal/cause"
	"nereus/coordinator/internal/control"
	"nereus/coordinator/internal/fleet"
	"nereus/shared/verdict"
)

const (
	// shortID is how much of an allocation's id Nomad's command line prints.
	shortID = 8
	// A lookup reads at most so many allocations from Nomad, the newest, within nomadPatience.
	maxAllocations = 20
	nomadPatience  = 3 * time.Second
)

func (s *Server) lookup(w *exchange, r *http.Request) error {
	id := r.PathValue("id")
	if err := checkPath("id", id); err != nil {
		return err
	}
	id = s.completeAllocationID(r.Context(), id)
	records, err := s.coordinator.Describe(r.Context(), id)
	if err != nil {
		return err
	}
	if len(records) == 0 {
		return refuse(http.StatusNotFound, "no node remembers a runner, execution, allocation or job %.100q", id)
	}
	allocations, unread := s.readAllocations(r.Context(), records)
	found := lookupOf(id, records, allocations)
	if unread != nil {
		note := verdict.Evidence{Source: verdict.FromCoordinator, Time: time.Now(), Fact: "Nomad's events are missing: " + unread.Error()}
		found.Timeline = append(found.Timeline, note)
	}
	return w.answer(found)
}

// completeAllocationID returns the whole id of the one allocation that begins with id, or else id.
func (s *Server) completeAllocationID(ctx context.Context, id string) string {
	if len(id) != shortID {
		return id
	}
	// If that fails, so does the search for the short id.
	matches, _ := s.coordinator.ListRunners(ctx, func(task fleet.Runner) bool { return strings.HasPrefix(task.AllocID, id) || task.JobID == id })
	if len(matches) == 0 || slices.ContainsFunc(matches, func(task fleet.Runner) bool { return task.AllocID != matches[0].AllocID || task.JobID == id }) {
		return id
	}
	return matches[0].AllocID
}

func (s *Server) readAllocations(ctx context.Context, records []control.Record) ([]cause.Allocation, error) {
	ctx, cancel := context.WithTimeout(ctx, nomadPatience)
	defer cancel()
	var allocations []cause.Allocation
	asked := map[string]bool{"": true}
	for _, record := range slices.Backward(records) {
		if asked[record.AllocID] || len(asked) > maxAllocations {
			continue
		}
		asked[record.AllocID] = true
		allocation, _, err := s.coordinator.Nomad().Allocation(ctx, record.Namespace, record.AllocID)
		if err != nil {
			return allocations, err
		}
		if allocation = cmp.Or(allocation, record.Purged); allocation != nil {
			allocations = append(allocations, *allocation)
		}
	}
	return allocations, nil
}

// lookupOf describes an id by its records, which are oldest first.
func lookupOf(id string, records []control.Record, allocations []cause.Allocation) client.Lookup {
	found := client.Lookup{ID: id, Runners: []client.Runner{}, Tasks: []client.Task{}, Timeline: timeline(id, records, allocations)}
	for _, record := range records {
		if record.Runner.Runner {
			found.Runners = append(found.Runners, runnerWithExecutions(record))
		} else {
			found.Tasks = append(found.Tasks, TaskOf(record.Task))
		}
	}
	newest := records[len(records)-1]
	found.Verdict = newest.Verdict
	switch execution, isExecution := findExecution(newest, id); {
	case isExecution:
		found.Kind, found.Verdict = client.KindExecution, execution.Verdict
	case id == newest.AllocID:
		found.Kind = client.KindAllocation
	case id == newest.JobID:
		found.Kind = client.KindJob
	default:
		found.Kind = kindOf(newest.Task)
	}
	return found
}
