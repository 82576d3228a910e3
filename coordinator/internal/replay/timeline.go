package replay

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"nereus/coordinator/internal/cause"
	"nereus/coordinator/internal/jobs"
	"nereus/shared/verdict"
)

func timeline(facts jobs.Facts) (lines []verdict.Evidence) {
	add := func(at int64, format string, args ...any) {
		if at != 0 { // old versions record few times
			lines = append(lines, verdict.Evidence{Source: verdict.FromNomad, Time: time.Unix(0, at).UTC(), Fact: fmt.Sprintf(format, args...)})
		}
	}
	for _, e := range facts.Evaluations {
		add(e.CreateTime, "evaluation %.8s (%s): %s", e.ID, e.TriggeredBy, resultOf(e))
	}
	for _, alloc := range facts.Allocations {
		add(alloc.CreateTime, "%.8s placed for job %s", alloc.ID, alloc.JobID)
		for _, name := range slices.Sorted(maps.Keys(alloc.TaskStates)) {
			lines = append(lines, eventLines(fmt.Sprintf("%.8s %s", alloc.ID, name), alloc.TaskStates[name].Events)...)
		}
		if alloc.Stopping() {
			add(alloc.ModifyTime, "%.8s last seen %s, and desired to %s: %s", alloc.ID, alloc.ClientStatus, alloc.DesiredStatus, alloc.DesiredDescription)
		}
	}
	for _, node := range inOrder(facts.Nodes) {
		if node.LastDrain != nil && !node.LastDrain.StartedAt.IsZero() {
			lines = append(lines, node.DrainEvidence())
		}
	}
	return lines
}

func eventLines(task string, events []cause.TaskEvent) (lines []verdict.Evidence) {
	for _, event := range events {
		line := event.Evidence()
		if task != "" {
			line.Fact = task + ": " + line.Fact
		}
		if _, isVerdict := jobs.DriverVerdict(event); isVerdict || event.Type == "Driver" {
			line.Source = verdict.FromDriver
		}
		lines = append(lines, line)
	}
	return lines
}
