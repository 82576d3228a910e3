package jobs

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"nereus/coordinator/client"
	"nereus/coordinator/internal/cause"
	"nereus/shared/verdict"
)

// UnknownHow is the cause of a stop whose end nobody has reported.
const UnknownHow = "how it ended is unknown"

// neverStarted is the cause of a stop that came before any start.
const neverStarted = "no start is on record"

// fromEvents reads the starts and ends in Nomad's task events. It returns at least one task.
func (t taskRecords) fromEvents() (tasks []client.Task) {
	state := t.alloc.TaskStates[t.name]
	current, stopRequested := t.newTask(client.Starting), false
	var slotEvent *cause.TaskEvent // the newest, if this start is a slot that serves runner after runner
	// A driver's event can reach Nomad after the exit that it precedes.
	for _, event := range slices.SortedStableFunc(slices.Values(state.Events), byTime) {
		current.ID = cmp.Or(event.Details.RunnerID, current.ID)
		if event.Details.Slot != "" {
			slotEvent = &event
		}
		if failure, ok := event.FailedStart(); ok && current.State == client.Starting {
			tasks, current = append(tasks, ended(current, failure)), t.newTask(client.Starting)
		}
		if driversVerdict, ok := DriverVerdict(event); ok {
			current = ended(current, driversVerdict)
		}
		switch event.Type {
		case "Started":
			current.Started, stopRequested = event.At(), false
			if current.Verdict == nil {
				current.State = client.Running
			}
		case "Killing", "Restart Signaled":
			stopRequested = true
		case "Terminated":
			v := ofExit(event, stopRequested)
			if current.Verdict != nil {
				v = *current.Verdict
			} else if slotEvent != nil && event.ExitCode == 0 && event.Message == "" {
				v = ofVacantSlot(v, *slotEvent)
			}
			v.ExitCode, v.Signal, slotEvent = &event.ExitCode, event.Signal, nil
			tasks, current = append(tasks, ended(current, t.refined(v, current.Started))), t.newTask(client.Starting)
		}
	}
	switch {
	case current.Verdict != nil:
		return append(tasks, ended(current, t.refined(*current.Verdict, current.Started)))
	case current.State == client.Starting && len(tasks) > 0:
		return tasks
	case state.State == "running":
		current.State = client.Running // its start may have left the last ten events
	}
	return append(tasks, t.withoutEndEvent(current))
}

func byTime(a, b cause.TaskEvent) int { return cmp.Compare(a.Time, b.Time) }

// ofExit reads a Terminated event that holds no verdict of the driver. With stopRequested, Nomad had begun to kill or
// restart the task.
func ofExit(event cause.TaskEvent, stopRequested bool) verdict.Verdict {
	reason := verdict.Failed
	switch {
	case event.Details.OOMKilled == "true":
		reason = verdict.OOMKilled
	case stopRequested:
		reason = verdict.Stopped
	case event.ExitCode == 0 && event.Signal == 0:
		reason = verdict.Completed
	}
	v := verdict.New(reason, verdict.FromNomad, event.At(), event.Evidence().Fact)
	if reason == verdict.Failed && (event.ExitCode >= 128 || event.Signal != 0) {
		v.Inferred, v.Cause = true, "its own exit or a kill; only a driver's report tells which"
	}
	return v
}

// ofVacantSlot marks an exit as that of a slot without a runner. It says nothing of how the slot's runners ended.
func ofVacantSlot(exit verdict.Verdict, slotEvent cause.TaskEvent) verdict.Verdict {
	v := verdict.New(exit.Reason, verdict.FromDriver, exit.Time, slotEvent.Evidence().Fact).With(exit.Evidence...)
	v.Cause = "the slot ended while vacant"
	return v
}

// taskReasons are the words that count as a verdict in an event. Any other text is another driver's.
var taskReasons = []verdict.Reason{
	verdict.Completed, verdict.Failed, verdict.OOMKilled, verdict.Released, verdict.Inactive, verdict.Surplus,
	verdict.Outdated, verdict.Stopped, verdict.Restarted, verdict.Drained, verdict.Preempted, verdict.KilledExternally,
	verdict.EngineRestarted, verdict.NodeRebooted, verdict.NodeLost, verdict.StartFailed, verdict.TimedOut,
}

// DriverVerdict reads the verdict that this project's driver has left in a task event. That is the exit message, or an
// event of its own where a message would make Nomad take the task for failed.
func DriverVerdict(event cause.TaskEvent) (verdict.Verdict, bool) {
	line, ok := event.Message, event.Type == "Terminated"
	if event.Type == "Driver" {
		line, ok = strings.CutPrefix(event.Text(), "Ended: ")
	}
	head, detail, _ := strings.Cut(line, ": ")
	head, inferred := strings.CutSuffix(head, " (inferred)")
	word, code, _ := strings.Cut(head, " ")
	if !ok || !slices.Contains(taskReasons, verdict.Reason(word)) || strings.Trim(code, "0123456789") != "" {
		return verdict.Verdict{}, false
	}
	v := verdict.New(verdict.Reason(word), verdict.FromDriver, event.At(), event.Evidence().Fact)
	v.Cause, v.Inferred = detail, inferred
	return v, true
}

// withoutEndEvent judges a task whose end is in no event. After a stop, Nomad's client may never send one.
func (t taskRecords) withoutEndEvent(task client.Task) client.Task {
	last := time.Unix(0, t.alloc.ModifyTime).UTC()
	why, stopped := cause.OfStop(t.alloc, t.node, cause.Lifetime{Task: t.name, Started: last, Ended: last})
	if !stopped {
		return task
	}
	switch {
	case task.State != client.Starting:
		why.Cause = UnknownHow
	case why.Reason == verdict.Failed: // Nomad gave it up, as for a template that cannot be rendered
		why.Reason = verdict.StartFailed
	default:
		why.Cause = neverStarted
	}
	return ended(task, why)
}
