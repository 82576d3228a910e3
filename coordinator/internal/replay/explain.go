// Package replay passes saved records of Nomad through the code that gives verdicts to a live cluster.
package replay

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"nereus/coordinator/client"
	"nereus/coordinator/internal/cause"
	"nereus/coordinator/internal/jobs"
	"nereus/coordinator/internal/record"
	"nereus/shared/verdict"
)

// Explanation is what a set of records shows.
type Explanation struct {
	// Outcomes counts the tasks that went the same way, the most frequent first.
	Outcomes  []Outcome  `json:"outcomes"`
	Jobs      []Job      `json:"jobs"`
	Fragments []Fragment `json:"fragments"`
	// Unknown says what these records cannot show.
	Unknown  []string           `json:"unknown"`
	Timeline []verdict.Evidence `json:"timeline"`
	Damage   []record.Damage    `json:"damage"`
}

// Outcome is a course that tasks took, such as "failed 1, then running".
type Outcome struct {
	Course string `json:"course"`
	Tasks  int    `json:"tasks"`
}

// Job is a job as far as the records show it. Without evaluations, Placed says nothing.
type Job struct {
	client.Job
	Evaluations []Evaluation `json:"evaluations"`
	// Successors has, for each allocation that Nomad stopped, the id of its replacement or an empty one.
	Successors map[string]string `json:"successors"`
}

// Evaluation is what came of one pass of Nomad's scheduler.
type Evaluation struct {
	ID          string `json:"id"`
	TriggeredBy string `json:"triggeredBy"`
	Result      string `json:"result"`
}

// Explain reads the records of every job, or with an id only those of that job, allocation, evaluation or runner.
func Explain(set *record.Set, id string) Explanation {
	e := Explanation{Jobs: []Job{}, Fragments: []Fragment{}, Timeline: []verdict.Evidence{}, Damage: append([]record.Damage{}, set.Damage...)}
	open := openQuestions{summariesIgnored: set.Summaries > 0}
	allocations := inOrder(latestAllocations(set.Allocations))
	for _, found := range placeFragments(set.Fragments, allocations) {
		if fragment := explainFragment(found); fragment.isAbout(id) {
			e.Fragments = append(e.Fragments, fragment)
			e.Timeline = append(e.Timeline, eventLines(found.Name, slices.DeleteFunc(slices.Clone(found.Events), lacksTime))...)
			open.noteFragment(found, fragment)
		}
	}
	for _, facts := range byJob(set, allocations) {
		if !keepOnly(facts, id) {
			continue
		}
		job := explainJob(*facts)
		e.Jobs = append(e.Jobs, job)
		e.Timeline = append(e.Timeline, timeline(*facts)...)
		open.note(*facts, job)
	}
	slices.SortStableFunc(e.Timeline, func(a, b verdict.Evidence) int { return a.Time.Compare(b.Time) })
	e.Timeline = slices.Compact(e.Timeline) // a drain reaches several jobs
	e.Outcomes, e.Unknown = outcomes(e.Jobs, e.Fragments), open.sentences()
	return e
}

// keepOnly drops the records that are not about an id, and reports whether any are left. The start of one of Nomad's
// UUIDs counts as that id.
func keepOnly(facts *jobs.Facts, id string) bool {
	if id == "" || id == facts.Job.ID {
		return true
	}
	facts.Allocations = slices.DeleteFunc(facts.Allocations, func(a cause.Allocation) bool {
		ran := slices.ContainsFunc(jobs.Tasks(a, nil, nil), func(task client.Task) bool { return task.ID == id })
		return !ran && !strings.HasPrefix(a.ID, id)
	})
	facts.Evaluations = slices.DeleteFunc(facts.Evaluations, func(e cause.Evaluation) bool { return !strings.HasPrefix(e.ID, id) })
	return len(facts.Allocations)+len(facts.Evaluations) > 0
}

func explainJob(facts jobs.Facts) Job {
	job := Job{Job: jobs.Account(facts), Evaluations: []Evaluation{}, Successors: map[string]string{}}
	for _, alloc := range facts.Allocations {
		for i, task := range job.Tasks {
			if task.AllocationID == alloc.ID && lacksItsTasks(alloc) {
				job.Tasks[i].State, job.Tasks[i].Verdict = client.Ended, nil
			}
		}
		if alloc.Stopping() || alloc.NextAllocation != "" {
			job.Successors[alloc.ID] = alloc.NextAllocation
		}
	}
	slices.SortStableFunc(facts.Evaluations, func(a, b cause.Evaluation) int { return cmp.Compare(a.CreateIndex, b.CreateIndex) })
	for _, e := range facts.Evaluations {
		job.Evaluations = append(job.Evaluations, Evaluation{e.ID, e.TriggeredBy, resultOf(e)})
	}
	return job
}

// lacksItsTasks reports whether an allocation has ended by itself, and a filter has dropped the part that says how.
func lacksItsTasks(alloc cause.Allocation) bool {
	return alloc.Finished() && !alloc.Stopping() && len(alloc.TaskStates) == 0
}

func resultOf(e cause.Evaluation) string {
	if unplaced := e.Unplaced(); unplaced != "" && e.Status != "canceled" {
		return "left work unplaced: " + unplaced
	}
	if e.Status != "complete" {
		return e.Status
	}
	filtered := 0
	for _, shortfall := range e.FailedTGAllocs {
		filtered = max(filtered, shortfall.NodesFiltered)
	}
	if len(e.FailedTGAllocs) > 0 {
		return fmt.Sprintf("succeeded: Nomad lists a failed placement, but nodes were only filtered (%d), none exhausted", filtered)
	}
	return "succeeded"
}

func outcomes(all []Job, fragments []Fragment) []Outcome {
	type taskKey struct{ alloc, name string }
	courses := map[taskKey][]string{}
	for _, job := range all {
		for _, task := range job.Tasks {
			// A cause may name its allocation, which must not make it count as another cause.
			step := strings.ReplaceAll(jobs.Course(task), task.AllocationID, "<allocation>")
			key := taskKey{task.AllocationID, task.Name}
			courses[key] = append(courses[key], step)
		}
	}
	counts := map[string]Outcome{}
	count := func(course string) { counts[course] = Outcome{course, counts[course].Tasks + 1} }
	for _, steps := range courses {
		count(strings.Join(steps, ", then "))
	}
	for _, fragment := range fragments {
		count(fragment.Course)
	}
	sorted := append([]Outcome{}, inOrder(counts)...)
	slices.SortStableFunc(sorted, func(a, b Outcome) int { return cmp.Compare(b.Tasks, a.Tasks) })
	return sorted
}
