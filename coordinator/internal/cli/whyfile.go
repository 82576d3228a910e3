package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"

	"nereus/coordinator/internal/jobs"
	"nereus/coordinator/internal/record"
	"nereus/coordinator/internal/replay"
)

// shortTimeline is the most lines of a timeline that are printed unasked.
const shortTimeline = 80

func (a *app) whyFiles(paths []string, id string, wholeTimeline bool) error {
	var set record.Set
	for _, path := range paths {
		if err := a.readRecords(&set, path); err != nil {
			return err
		}
	}
	explanation := replay.Explain(&set, id)
	for _, damage := range explanation.Damage {
		a.notef("nereus: %s", damage)
	}
	switch {
	case len(explanation.Jobs)+len(explanation.Fragments) > 0 || set.Summaries > 0 && id == "":
	case id != "" && len(set.Allocations) == 0 && len(set.Fragments) > 0:
		return fmt.Errorf("the tasks in %s come without their allocation, so none is known to belong to %q; ask without it",
			strings.Join(paths, ", "), id)
	case id != "":
		return fmt.Errorf("no record of a job, allocation, evaluation or runner %q in %s; a slot that serves one runner after another "+
			"names none of them, so ask without -f for those", id, strings.Join(paths, ", "))
	default:
		return errors.New("no allocation or evaluation in " + strings.Join(paths, ", ") +
			", nor a task's state or event: expected Nomad's JSON, as from its event stream, `nomad alloc status -json` or `nomad eval status -json`")
	}
	return a.print(explanation, func(t *text) { renderExplanation(t, explanation, wholeTimeline || id != "") })
}

func (a *app) readRecords(set *record.Set, path string) error {
	if path != "-" {
		return set.ReadPath(path)
	}
	content, err := io.ReadAll(a.stdin)
	set.Read("stdin", content)
	return err
}

func renderExplanation(t *text, e replay.Explanation, wholeTimeline bool) {
	for _, outcome := range e.Outcomes {
		t.linef("%3d × %s", outcome.Tasks, outcome.Course)
	}
	for _, job := range e.Jobs {
		t.paragraph()
		renderReplayedJob(t, job)
	}
	if len(e.Fragments) > 0 {
		t.paragraph()
		t.linef("tasks without their allocation:")
	}
	for _, f := range e.Fragments {
		t.row(fmt.Sprintf("  %s:%d", f.File, f.Line), cmp.Or(f.Name, "(unnamed)"), f.Course)
	}
	switch {
	case len(e.Timeline) > shortTimeline && !wholeTimeline:
		t.paragraph()
		t.linef("The timeline has %d lines. Name a job or an allocation for its own, or add --timeline.", len(e.Timeline))
	case len(e.Timeline) > 0:
		renderTimeline(t, e.Timeline)
	}
	if len(e.Unknown) > 0 {
		t.paragraph()
		t.linef("What these records cannot show:")
	}
	for _, sentence := range e.Unknown {
		t.linef("- %s", sentence)
	}
}

func renderReplayedJob(t *text, job replay.Job) {
	var state []string
	running := 0
	for _, group := range job.Groups {
		running += group.Running
	}
	if job.Stopped {
		state = append(state, "stopped")
	}
	if len(job.Tasks) > 0 {
		state = append(state, fmt.Sprint(running, " running"))
	}
	if len(job.Evaluations) > 0 && !job.Stopped {
		state = append(state, placement(job.Job))
	}
	t.linef("%s: %s", strings.TrimSpace(job.Type+" job "+job.ID), strings.Join(state, ", "))
	for i, task := range job.Tasks {
		course := jobs.Course(task)
		lastOfAllocation := i+1 == len(job.Tasks) || job.Tasks[i+1].AllocationID != task.AllocationID
		switch successor, stopped := job.Successors[task.AllocationID]; {
		case !lastOfAllocation:
		case successor != "":
			course += "; replaced by " + short(successor) + ", which starts afresh"
		case stopped && !job.Stopped:
			course += "; no replacement on record"
		}
		t.row("  allocation "+short(task.AllocationID), task.Name, course)
	}
	for _, e := range job.Evaluations {
		t.row("  evaluation "+short(e.ID), e.TriggeredBy, e.Result)
	}
}
