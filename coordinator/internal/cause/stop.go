package cause

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"nereus/shared/verdict"
)

// clockTolerance covers the whole seconds of a drain record, and clocks that differ a little between machines.
const clockTolerance = 2 * time.Second

// maxRunDurationExceeded is what Nomad 2.0.3 and later write when a batch group outlasts its max_run_duration.
const maxRunDurationExceeded = "allocation exceeded max_run_duration"

// Lifetime is the time from one start of a task to its end. Task is the name in the job, which Nomad may start often.
type Lifetime struct {
	Task           string
	Started, Ended time.Time
}

// OfStop says why Nomad stopped a task. It returns false while the allocation does not show that yet.
//
// Nomad marks an allocation for migration both in a drain and at `nomad alloc stop`, and only the node's record tells the
// two apart. If node is nil, a migration reads as an inferred drain.
func OfStop(alloc Allocation, node *Node, life Lifetime) (verdict.Verdict, bool) {
	state := alloc.TaskStates[life.Task]
	if event, ok := restartOf(state, life); ok {
		return verdictFrom(verdict.Restarted, event.Evidence()), true
	}
	if why, ok := ofClientKill(alloc, state); ok {
		return why, true
	}
	if alloc.Unknown() { // only the task's own event can show a stop, and nothing shows why
		event, found := lastEvent(state, "Killing")
		return verdictFrom(verdict.Stopped, event.Evidence()), found
	}
	if alloc.Stopping() || alloc.ClientStatus == "lost" {
		return ofServerStop(alloc, node, stopBegan(state, life)), true
	}
	if state.State != "dead" && !alloc.Finished() {
		return verdict.Verdict{}, false
	}
	// The servers asked for nothing, so Nomad's client stopped the task, as it does when a sibling task fails.
	why := verdictFrom(verdict.Stopped, alloc.evidence())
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
		why = verdictFrom(verdict.TimedOut, kill.Evidence())
	case kill.FailsTask: // as when a template cannot be rendered again, or a Vault token renewed
		why = verdictFrom(verdict.Failed, kill.Evidence())
	default:
		return why, false
	}
	why.Cause = kill.Text()
	return why, true
}

// stopBegan returns when Nomad told the task to stop. The task may have ended a kill timeout later, and a drain that was
// cancelled in between still caused that end.
func stopBegan(state TaskState, life Lifetime) time.Time {
	if event, ok := lastEvent(state, "Killing"); ok && event.At().After(life.Started) && event.At().Before(life.Ended) {
		return event.At()
	}
	return life.Ended
}

// restartOf returns the restart that ended a life. A slot may begin one more runner between the signal and the stop, so a
// signal from before the life counts too, once the record shows that it was carried out only afterwards.
func restartOf(state TaskState, life Lifetime) (TaskEvent, bool) {
	for i, event := range state.Events {
		if event.Type != "Restart Signaled" || event.At().After(life.Ended) {
			continue
		}
		later := state.Events[i:]
		done := slices.IndexFunc(later, func(e TaskEvent) bool { return e.Type == "Restarting" })
		if event.At().After(life.Started) || done >= 0 && later[done].At().After(life.Started) {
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
		return verdictFrom(verdict.Preempted, stop)
	case alloc.ClientStatus == "lost" || strings.Contains(alloc.DesiredDescription, "is lost"):
		return verdictFrom(verdict.NodeLost, stop)
	case !migrated || alloc.DesiredTransition.Reschedule: // only `nomad alloc stop` sets both
		return verdictFrom(verdict.Stopped, stop)
	case node == nil:
		why := verdictFrom(verdict.Drained, stop)
		why.Inferred = true
		return why
	case node.LastDrain != nil && node.LastDrain.covers(time.Unix(0, alloc.CreateTime), ended):
		why := verdictFrom(verdict.Drained, stop).With(node.DrainEvidence())
		// Just after a cancel, this may be the drain's last stop or an operator's.
		why.Inferred = node.LastDrain.Status == "canceled" && ended.After(node.LastDrain.UpdatedAt)
		return why
	default:
		return verdictFrom(verdict.Stopped, stop)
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
	case "complete": // it stopped every older allocation, however late the client carried that out
		return created.Before(d.UpdatedAt.Add(time.Second))
	default: // cancelled
		return ended.Before(d.UpdatedAt.Add(clockTolerance))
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

func verdictFrom(reason verdict.Reason, e verdict.Evidence) verdict.Verdict {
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
