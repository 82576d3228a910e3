package replay

import (
	"slices"
	"strings"

	"nereus/coordinator/client"
	"nereus/coordinator/internal/cause"
	"nereus/coordinator/internal/jobs"
	"nereus/coordinator/internal/record"
	"nereus/shared/verdict"
)

// Fragment is a task that the records show without its allocation.
type Fragment struct {
	Name   string `json:"name"` // empty if they do not give it
	File   string `json:"file"`
	Line   int    `json:"line"`
	Course string `json:"course"`
	// Tasks has one entry for each start.
	Tasks []client.Task `json:"tasks"`
}

// rounding is how far, in nanoseconds, an event's time moves in a tool that holds numbers as floats, as jq may.
const rounding = 1000

// lacksTime is true of an event from which a filter has dropped it. Nothing then shows whether two tasks share that event.
func lacksTime(event cause.TaskEvent) bool { return event.Time == 0 }

func sameEvent(a, b cause.TaskEvent) bool {
	return a.Type == b.Type && !lacksTime(a) && max(a.Time-b.Time, b.Time-a.Time) < rounding
}

func hasEvent(events []cause.TaskEvent, event cause.TaskEvent) bool {
	return slices.ContainsFunc(events, func(e cause.TaskEvent) bool { return sameEvent(e, event) })
}

// joined returns a task's state with what a fragment adds, if that is another version of the same task: one of the two
// begins with an event that the other has.
func joined(name string, known cause.TaskState, f record.Fragment) (cause.TaskState, bool) {
	if name != f.Name && name != "" && f.Name != "" || len(known.Events) == 0 || len(f.Events) == 0 ||
		!hasEvent(known.Events, f.Events[0]) && !hasEvent(f.Events, known.Events[0]) {
		return known, false
	}
	// Of two versions that end with the same event, the later in the text has the later state.
	if ahead := f.Events[len(f.Events)-1].Time - known.Events[len(known.Events)-1].Time; ahead >= rounding || ahead > -rounding && f.State != "" {
		known.State = f.State
	}
	added := slices.DeleteFunc(slices.Clone(f.Events), func(e cause.TaskEvent) bool { return hasEvent(known.Events, e) })
	known.Events = slices.SortedStableFunc(slices.Values(slices.Concat(known.Events, added)), byTime)
	return known, true
}

// placeFragments adds each fragment to the task that it is a version of, as the cut-off end of a stream is. It returns the
// tasks that belong to none of the allocations.
func placeFragments(fragments []record.Fragment, allocations []cause.Allocation) (apart []record.Fragment) {
	place := func(f record.Fragment) bool {
		for _, alloc := range allocations {
			for name, known := range alloc.TaskStates {
				if state, same := joined(name, known, f); same {
					alloc.TaskStates[name] = state
					return true
				}
			}
		}
		for i, known := range apart {
			if state, same := joined(known.Name, known.TaskState, f); same {
				apart[i].TaskState, apart[i].Name = state, max(known.Name, f.Name)
				return true
			}
		}
		return false
	}
	for _, f := range fragments {
		if f.Events = slices.SortedStableFunc(slices.Values(f.Events), byTime); !place(f) {
			apart = append(apart, f)
		}
	}
	return apart
}

func explainFragment(f record.Fragment) Fragment {
	tasks := jobs.Tasks(cause.Allocation{TaskStates: map[string]cause.TaskState{f.Name: f.TaskState}}, nil, nil)
	var steps []string
	for i, task := range tasks {
		step := jobs.Course(task)
		switch v := task.Verdict; {
		case v == nil && f.State == "dead":
			tasks[i].State, step = client.Ended, "ended, and no event says how"
		case v == nil && f.State == "":
			step = "no end is on record"
		case v != nil && task.Started.IsZero() && v.Evidence[0].Source == verdict.FromNomad && (v.Reason == verdict.Completed || v.Reason == verdict.Failed):
			v.Inferred = true // the events that are missing before this exit may have asked for it
			step = v.String()
		}
		steps = append(steps, step)
	}
	return Fragment{f.Name, f.File, f.Line, strings.Join(steps, ", then "), tasks}
}

func (f Fragment) isAbout(id string) bool {
	return id == "" || id == f.Name || slices.ContainsFunc(f.Tasks, func(task client.Task) bool { return task.ID == id })
}
