package cause

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"nereus/shared/verdict"
)

// clockSlack covers the whole seconds of a drain record, and clocks that differ a little between machines.
const clockSlack = 2 * time.Second

// maxRunDurationExceeded is what Nomad 2.0.3 and later write when a batch group outlasts its max_run_duration.
const maxRunDurationExceeded = "allocation exceeded max_run_duration"

// Run is one start of a task, as its driver saw it.
type Run struct {
	Task           string
	Started, Ended time.Time
}

// OfStop says why Nomad stopped a run. It returns false while the allocation does not show that yet. Without the
// node's record, a migration reads as an inferred drain.
func OfStop(alloc Allocation, node *Node, run Run) (verdict.Verdict, bool) {
	state := alloc.TaskStates[run.Task]
	if event, ok := restartOf(state, run); ok {
		return because(verdict.Restarted, event.Evidence()), true
	}
	if why, ok := ofClientKill(alloc, state); ok {
		return why, true
	}
	if alloc.Stopping() || alloc.ClientStatus == "lost" {
		return ofServerStop(alloc, node, stopBegan(state, run)), true
	}
	if state.State != "dead" && !alloc.Finished() {
		return verdict.Verdict{}, false
	}
	// The client decided by itself, as it does when a sibling task fails.
	why := because(verdict.Stopped, alloc.evidence())
	if event, ok := lastEvent(state, "Sibling Task Failed", "Leader Task Dead", "Main Tasks Dead", "Killing"); ok {
		why = why.With(event.Evidence())
	}
	return why, true
}

// ofClientKill covers the kills that nobody asked for. Nomad's client decides them alone: the allocation stays desired
// to run, and after a timeout it even counts as complete.
func ofClientKill(alloc Allocation, state TaskState) (verdict.Verdict, bool) {
	// The allocation's description may be about another of its tasks, so it counts only until the task's own event comes.
	kill := TaskEvent{Type: "Killing", Time: alloc.ModifyTime, DisplayMessage: alloc.ClientDescription}
	if i := slices.IndexFunc(state.Events, func(e TaskEvent) bool { return e.Type == "Killing" }); i >= 0 {
		kill = state.Events[i]
	}
	var why verdict.Verdict
	switch {
	case kill.Text() == maxRunDurationExceeded:
		why = because(verdict.TimedOut, kill.Evidence())
	case kill.FailsTask: // as when a template cannot be rendered again, or a Vault token renewed
		why = because(verdict.Failed, kill.Evidence())
	default:
		return why, false
	}
	why.Cause = kill.Text()
	return why, true
}

// stopBegan is earlier than the run's end by up to its kill timeout, within which a drain may have been cancelled.
func stopBegan(state TaskState, run Run) time.Time {
	if event, ok := lastEvent(state, "Killing"); ok && event.At().After(run.Started) && event.At().Before(run.Ended) {
		return event.At()
	}
	return run.Ended
}

func restartOf(state TaskState, run Run) (TaskEvent, bool) {
	for _, event := range state.Events {
		if event.Type == "Restart Signaled" && event.At().After(run.Started) && !event.At().After(run.Ended) {
			return event, true
		}
	}
	return TaskEvent{}, false
}

func ofServerStop(alloc Allocation, node *Node, ended time.Time) verdict.Verdict {
	stop := alloc.evidence()
	migrated := alloc.DesiredTransition.Migrate || strings.Contains(alloc.DesiredDescription, "migrated")
	switch {
	case alloc.DesiredStatus == "evict" || alloc.PreemptedByAllocation != "":
		return because(verdict.Preempted, stop)
	case alloc.ClientStatus == "lost" || strings.Contains(alloc.DesiredDescription, "is lost"):
		return because(verdict.NodeLost, stop)
	case !migrated || alloc.DesiredTransition.Reschedule: // only `nomad alloc stop` sets both
		return because(verdict.Stopped, stop)
	case node == nil:
		why := because(verdict.Drained, stop)
		why.Inferred = true
		return why
	case node.LastDrain != nil && node.LastDrain.covers(time.Unix(0, alloc.CreateTime), ended):
		return because(verdict.Drained, stop).With(node.DrainEvidence())
	default:
		return because(verdict.Stopped, stop)
	}
}

// covers reports whether the drain reached an allocation that lived from created to ended.
func (d Drain) covers(created, ended time.Time) bool {
	if ended.Before(d.StartedAt) {
		return false
	}
	switch d.Status {
	case "draining":
		return true
	case "complete": // it left nothing running, however late the client acted on that
		return created.Before(d.UpdatedAt.Add(time.Second))
	default:
		return ended.Before(d.UpdatedAt.Add(clockSlack))
	}
}

// DrainEvidence returns the drain record of a node that has one.
func (n Node) DrainEvidence() verdict.Evidence {
	fact := fmt.Sprintf("a drain of node %s began", n.Name)
	return verdict.Evidence{Source: verdict.FromNomad, Time: n.LastDrain.StartedAt, Fact: fact}
}

func (a Allocation) evidence() verdict.Evidence {
	fact := fmt.Sprintf("allocation %.8s is desired to %s and is %s", a.ID, a.DesiredStatus, a.ClientStatus)
	if a.DesiredDescription != "" {
		fact += ": " + a.DesiredDescription
	}
	return verdict.Evidence{Source: verdict.FromNomad, Time: time.Unix(0, a.ModifyTime).UTC(), Fact: fact}
}

func because(reason verdict.Reason, e verdict.Evidence) verdict.Verdict {
	return verdict.New(reason, e.Source, e.Time, e.Fact)
}

func lastEvent(state TaskState, types ...string) (TaskEvent, bool) {
	for _, event := range slices.Backward(state.Events) {
		if slices.Contains(types, event.Type) {
			return event, true
		}
	}
	return TaskEvent{}, false
}

// OfFailedStart returns why a task never ran, if Nomad says so. It covers failures before the driver was called.
func OfFailedStart(alloc Allocation, task string) (verdict.Verdict, bool) {
	event, _ := lastEvent(alloc.TaskStates[task], startFailures...)
	return event.FailedStart()
}

// rpcPrefix is what the plugin protocol puts before a driver's own words.
var rpcPrefix = regexp.MustCompile(`^rpc error: code = \w+ desc = `)

var startFailures = []string{"Failed Validation", "Driver Failure", "Setup Failure", "Task hook failed", "Failed Artifact Download"}

// FailedStart returns the verdict of an event that tells of a failed start.
func (e TaskEvent) FailedStart() (verdict.Verdict, bool) {
	if !slices.Contains(startFailures, e.Type) {
		return verdict.Verdict{}, false
	}
	why := because(verdict.StartFailed, e.Evidence())
	why.Cause = rpcPrefix.ReplaceAllString(e.Text(), "")
	return why, true
}
