package explain

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"nereus/coordinator/internal/cause"
	"nereus/coordinator/internal/control"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

// facts collects a timeline.
type facts []verdict.Evidence

// timeline sets the drivers' records beside Nomad's. If id is an execution's, it leaves the runner's others out.
func timeline(id string, records []control.Record, allocations []cause.Allocation) []verdict.Evidence {
	all := facts{}
	for _, record := range records {
		all.addLife(record.Task)
		executions := record.Executions
		if execution, ok := FindExecution(record, id); ok {
			executions = []link.Execution{execution}
		}
		for _, execution := range executions {
			all.add(verdict.FromSupervisor, execution.Started, "execution %s started: %s", execution.ID, execution.Summary)
			all.addEnding("execution "+execution.ID, execution.Verdict)
		}
		all.addEnding(nameOf(record.Task), record.Verdict)
	}
	for _, allocation := range allocations {
		all.add(verdict.FromNomad, time.Unix(0, allocation.CreateTime), "placed allocation %s on node %s", allocation.ID, allocation.NodeName)
		for _, task := range slices.Sorted(maps.Keys(allocation.TaskStates)) {
			for _, event := range allocation.TaskStates[task].Events {
				all = append(all, event.Evidence())
			}
		}
	}
	slices.SortStableFunc(all, func(a, b verdict.Evidence) int { return a.Time.Compare(b.Time) })
	return all.distinct()
}

// untilEndOf leaves out what happened to a slot after one of its runners had ended, such as a drain an hour later. An
// allocation that names the runner as its last ended with it, so all of its events are the runner's.
func untilEndOf(runner link.Task, allocation cause.Allocation) cause.Allocation {
	state, known := allocation.TaskStates[runner.Name]
	if !known || runner.Verdict == nil || allocation.RunnerID(runner.Name) == runner.ID {
		return allocation
	}
	state.Events = slices.DeleteFunc(slices.Clone(state.Events), func(e cause.TaskEvent) bool { return e.At().After(runner.Verdict.Time) })
	allocation.TaskStates = map[string]cause.TaskState{runner.Name: state}
	return allocation
}

func nameOf(task link.Task) string {
	if task.Runner {
		return "runner " + task.ID
	}
	return "task " + task.Name
}

// add leaves out what has not happened.
func (f *facts) add(source verdict.Source, at time.Time, format string, args ...any) {
	if !at.IsZero() {
		*f = append(*f, verdict.Evidence{Source: source, Time: at, Fact: fmt.Sprintf(format, args...)})
	}
}

func (f *facts) addLife(task link.Task) {
	f.add(verdict.FromDriver, task.Created, "%s is starting from image %s", nameOf(task), task.Image)
	f.add(verdict.FromDriver, task.Started, "%s started on node %s%s", nameOf(task), task.NodeName, inSandbox(task))
	if task.Lease != nil {
		f.add(verdict.FromDriver, task.Lease.Granted, "%s was claimed", nameOf(task))
	}
}

func inSandbox(task link.Task) string {
	if task.Sandbox == link.Direct {
		return ", in the direct sandbox"
	}
	return ", in Docker"
}

func (f *facts) addEnding(subject string, ending *verdict.Verdict) {
	if ending == nil {
		return
	}
	source := verdict.FromDriver
	if ending.Reason == verdict.NodeLost {
		source = verdict.FromCoordinator
	}
	*f = append(*f, ending.Evidence...)
	f.add(source, ending.Time, "%s ended: %s", subject, ending)
}

// distinct drops repetitions, since a runner's evidence is also that of the executions which its end cut off.
func (f *facts) distinct() []verdict.Evidence {
	seen := map[verdict.Evidence]bool{}
	return slices.DeleteFunc(*f, func(fact verdict.Evidence) bool {
		fact.Time = fact.Time.UTC()
		repeated := seen[fact]
		seen[fact] = true
		return repeated
	})
}
