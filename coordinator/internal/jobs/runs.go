package jobs

import (
	"maps"
	"slices"
	"strings"
	"time"

	"nereus/coordinator/client"
	"nereus/coordinator/internal/cause"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

// UnknownHow is the cause of a stop whose end nobody has reported.
const UnknownHow = "how it ended is unknown"

// Runs returns each start of each of an allocation's tasks, oldest first within a task. A driver's report stands in the
// place of what Nomad says of the same start. The node is nil where its record is missing.
func Runs(alloc cause.Allocation, node *cause.Node, reports []link.Task) []client.Task {
	reported := map[string][]link.Task{}
	for name := range alloc.TaskStates {
		reported[name] = nil
	}
	for _, report := range reports {
		reported[report.Name] = append(reported[report.Name], report)
	}
	if len(reported) == 0 {
		reported[alloc.TaskGroup] = nil // no client has taken it up, so only its group has a name
	}
	var runs []client.Task
	for _, name := range slices.Sorted(maps.Keys(reported)) {
		runs = append(runs, task{alloc, node, name}.merge(reported[name])...)
	}
	return runs
}

// task is one task of an allocation.
type task struct {
	alloc cause.Allocation
	node  *cause.Node
	name  string
}

func (t task) merge(reports []link.Task) []client.Task {
	seen := t.fromEvents()
	if len(reports) == 0 {
		return seen
	}
	slices.SortFunc(reports, func(a, b link.Task) int { return a.Created.Compare(b.Created) })
	var runs []client.Task
	for _, run := range seen { // those that the driver has forgotten; both times are of the node's clock
		if v := run.Verdict; v != nil && (v.ExitCode != nil || v.Reason == verdict.StartFailed) && v.Time.Before(reports[0].Created) {
			runs = append(runs, run)
		}
	}
	for _, report := range reports {
		runs = append(runs, t.fromReport(report))
	}
	// A restart can fail before the driver is called.
	last, newest := seen[len(seen)-1], reports[len(reports)-1].Verdict
	if newest != nil && newest.Reason != verdict.StartFailed && last.Verdict != nil &&
		last.Verdict.Reason == verdict.StartFailed && last.Verdict.Time.After(newest.Time) {
		runs = append(runs, last)
	}
	return runs
}

func (t task) run(state client.State) client.Task {
	return client.Task{
		Name: t.name, State: state, AllocationID: t.alloc.ID, JobID: t.alloc.JobID, NodeID: t.alloc.NodeID, NodeName: t.alloc.NodeName,
	}
}

func ended(run client.Task, v verdict.Verdict) client.Task {
	run.State, run.Verdict = client.Ended, &v
	return run
}

func (t task) fromReport(report link.Task) client.Task {
	run := t.run(client.State(report.State))
	run.ID, run.Image, run.Created, run.Started = report.ID, report.Image, report.Created, report.Started
	switch {
	case report.Verdict == nil:
		return run
	case report.Settled:
		return ended(run, *report.Verdict)
	}
	return ended(run, t.refined(*report.Verdict, report.Started))
}

func (t task) refined(v verdict.Verdict, started time.Time) verdict.Verdict {
	if why, ok := cause.OfStop(t.alloc, t.node, cause.Run{Task: t.name, Started: started, Ended: v.Time}); ok {
		return v.Refine(why)
	}
	return v
}

// fromEvents reads the starts and ends in Nomad's task events. It returns at least one run.
func (t task) fromEvents() (runs []client.Task) {
	current, asked := t.run(client.Starting), false
	for _, event := range t.alloc.TaskStates[t.name].Events {
		if event.Details.RunnerID != "" {
			current.ID = event.Details.RunnerID
		}
		if failure, ok := event.FailedStart(); ok && current.State == client.Starting {
			runs, current = append(runs, ended(current, failure)), t.run(client.Starting)
		}
		switch event.Type {
		case "Started":
			current.State, current.Started, asked = client.Running, event.At(), false
		case "Killing", "Restart Signaled":
			asked = true
		case "Terminated":
			runs, current = append(runs, ended(current, t.ofExit(event, current.Started, asked))), t.run(client.Starting)
		}
	}
	if t.alloc.TaskStates[t.name].State == "running" && len(runs) == 0 {
		current.State = client.Running // its start has left the last ten events
	}
	if current.State == client.Starting && len(runs) > 0 {
		return runs
	}
	return append(runs, t.unfinished(current))
}

// ofExit reads a Terminated event. It was asked for if Nomad had begun to kill or restart the task.
func (t task) ofExit(event cause.TaskEvent, started time.Time, asked bool) verdict.Verdict {
	reason, detail, byDriver := driverVerdict(event)
	switch {
	case byDriver:
	case event.Details.OOMKilled == "true":
		reason = verdict.OOMKilled
	case asked:
		reason = verdict.Stopped
	case event.ExitCode == 0 && event.Signal == 0:
		reason = verdict.Completed
	default:
		reason = verdict.Failed
	}
	fact := event.Evidence()
	v := verdict.New(reason, fact.Source, fact.Time, fact.Fact)
	v.ExitCode, v.Signal, v.Cause = &event.ExitCode, event.Signal, detail
	if !byDriver && reason == verdict.Failed && (event.ExitCode >= 128 || event.Signal != 0) {
		v.Inferred, v.Cause = true, "its own exit or a kill; only a driver's report tells which"
	}
	return t.refined(v, started)
}

var taskReasons = []verdict.Reason{
	verdict.Completed, verdict.Failed, verdict.OOMKilled, verdict.Released, verdict.Inactive, verdict.Surplus,
	verdict.Outdated, verdict.Stopped, verdict.Restarted, verdict.Drained, verdict.Preempted, verdict.KilledExternally,
	verdict.EngineRestarted, verdict.NodeRebooted, verdict.NodeLost, verdict.StartFailed,
}

// driverVerdict reads the verdict that this project's driver gives Nomad as a task's exit message.
func driverVerdict(event cause.TaskEvent) (reason verdict.Reason, detail string, ok bool) {
	head, detail, _ := strings.Cut(event.Message, ": ")
	word, code, _ := strings.Cut(head, " ")
	if !slices.Contains(taskReasons, verdict.Reason(word)) || strings.Trim(code, "0123456789") != "" {
		return "", "", false
	}
	return verdict.Reason(word), detail, true
}

// unfinished judges a run whose end is in no event. Nomad may never send one after a stop.
func (t task) unfinished(run client.Task) client.Task {
	last := time.Unix(0, t.alloc.ModifyTime).UTC()
	why, stopped := cause.OfStop(t.alloc, t.node, cause.Run{Task: t.name, Started: last, Ended: last})
	if !stopped {
		return run
	}
	if why.Cause = UnknownHow; run.State == client.Starting {
		why.Cause = "no start is on record"
	}
	return ended(run, why)
}

// VerdictByDriver reports whether a task event carries a verdict of this project's driver.
func VerdictByDriver(event cause.TaskEvent) bool {
	_, _, ok := driverVerdict(event)
	return ok
}

// Course returns a run's verdict in one line, or its state while it has none.
func Course(run client.Task) string {
	if run.Verdict == nil {
		return string(run.State)
	}
	return run.Verdict.String()
}
