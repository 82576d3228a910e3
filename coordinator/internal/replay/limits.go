package replay

import (
	"slices"

	"nereus/coordinator/client"
	"nereus/coordinator/internal/cause"
	"nereus/coordinator/internal/jobs"
	"nereus/coordinator/internal/record"
	"nereus/shared/verdict"
)

// openQuestions collects the kinds of question that the records leave open.
type openQuestions struct {
	exitOrKill, howItEnded, reallyDrained, stopOrDrain, jobStillExists, runnersOfSlots, summariesIgnored bool
	whichAllocation, whichEvents, whichTasks, whichTimes                                                 bool
}

func (q *openQuestions) noteExits(tasks []client.Task) {
	for _, task := range tasks {
		if v := task.Verdict; v != nil && v.ExitCode != nil && v.Evidence[0].Source != verdict.FromDriver {
			q.exitOrKill = true
		}
	}
}

func (q *openQuestions) noteFragment(found record.Fragment, fragment Fragment) {
	q.noteExits(fragment.Tasks)
	q.whichAllocation, q.whichEvents = true, q.whichEvents || found.State == ""
	q.whichTimes = q.whichTimes || slices.ContainsFunc(found.Events, lacksTime)
	q.runnersOfSlots = q.runnersOfSlots || slices.ContainsFunc(found.Events, func(e cause.TaskEvent) bool { return e.Details.Slot != "" })
}

func (q *openQuestions) note(facts jobs.Facts, job Job) {
	q.noteExits(job.Tasks)
	for _, task := range job.Tasks {
		if v := task.Verdict; v != nil {
			q.howItEnded = q.howItEnded || v.Cause == jobs.UnknownHow
			q.reallyDrained = q.reallyDrained || v.Reason == verdict.Drained && v.Inferred
			q.stopOrDrain = q.stopOrDrain || v.Reason == verdict.Stopped && facts.Nodes[task.NodeID] == nil && !job.Stopped
		}
	}
	for _, alloc := range facts.Allocations {
		q.whichTasks = q.whichTasks || lacksItsTasks(alloc)
		_, isSlot := alloc.SlotEvent()
		q.runnersOfSlots = q.runnersOfSlots || isSlot
	}
	lives := slices.ContainsFunc(job.Tasks, func(task client.Task) bool { return task.Verdict == nil })
	q.jobStillExists = q.jobStillExists || len(job.Successors) > 0 && !lives && !job.Stopped
}

func (q *openQuestions) sentences() []string {
	sentences := []string{}
	for _, question := range []struct {
		open bool
		text string
	}{
		{q.whichAllocation, "Some tasks came without their allocation. Only that names the job and the node, and shows whether Nomad has stopped a task " +
			"for a drain, a preemption or a lost node. Give all of `nomad alloc status -json ID`."},
		{q.whichEvents, "Some events came without their task's state. Those that stand together were read as one task's; " +
			"others may be missing before, between and after them."},
		{q.whichTimes, "Some events came without their Time. They were read as the oldest first, and are not in the timeline."},
		{q.whichTasks, "Some allocations came without their TaskStates, which say how they ended."},
		{q.exitOrKill, "Without a driver's report, an exit code does not tell a program's own exit from a kill, and Docker's out-of-memory flag can miss one."},
		{q.howItEnded, "Some allocations were told to stop and no end followed. Their last status may say running; they do not count as running."},
		{q.reallyDrained, "Without the node's record, a migration reads as a drain and is marked as inferred."},
		{q.stopOrDrain, "Nomad's description of a stop does not show whether the node was draining; only the node's record can."},
		{q.jobStillExists, "No record shows that the jobs with nothing running were stopped: they may still exist."},
		{q.runnersOfSlots, "A slot that serves one runner after another records only its own end. For its runners, ask the coordinator: `nereus why ID`."},
		{q.summariesIgnored, "Job summaries were ignored, since they can count finished allocations as queued. Give `nomad job allocs -json JOB` instead."},
	} {
		if question.open {
			sentences = append(sentences, question.text)
		}
	}
	return sentences
}
