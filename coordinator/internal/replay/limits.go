package replay

import (
	"slices"

	"nereus/coordinator/client"
	"nereus/coordinator/internal/jobs"
	"nereus/shared/verdict"
)

// blindSpots collects the kinds of question that the records leave open.
type blindSpots struct {
	driver, end, drain, stop, job, summaries bool
}

func (b *blindSpots) note(facts jobs.Facts, job Job) {
	for _, run := range job.Tasks {
		if v := run.Verdict; v != nil {
			b.driver = b.driver || v.ExitCode != nil && v.Evidence[0].Source != verdict.FromDriver
			b.end = b.end || v.Cause == jobs.UnknownHow
			b.drain = b.drain || v.Reason == verdict.Drained && v.Inferred
			b.stop = b.stop || v.Reason == verdict.Stopped && facts.Nodes[run.NodeID] == nil && !job.Stopped
		}
	}
	lives := slices.ContainsFunc(job.Tasks, func(run client.Task) bool { return run.Verdict == nil })
	b.job = b.job || len(job.Successors) > 0 && !lives && !job.Stopped
}

func (b *blindSpots) sentences() []string {
	sentences := []string{}
	for _, spot := range []struct {
		open bool
		text string
	}{
		{b.driver, "Without a driver's report, an exit code does not tell a program's own exit from a kill, and Docker's out-of-memory flag can miss one."},
		{b.end, "Some allocations were told to stop and no end followed. Their last status may say running; they do not count as running."},
		{b.drain, "Without the node's record, a migration reads as a drain and is marked as inferred."},
		{b.stop, "Nomad's description of a stop does not show whether the node was draining; only the node's record can."},
		{b.job, "No record shows that the jobs with nothing running were stopped: they may still exist."},
		{b.summaries, "Job summaries were ignored, since they can count finished allocations as queued. Give `nomad job allocs -json JOB` instead."},
	} {
		if spot.open {
			sentences = append(sentences, spot.text)
		}
	}
	return sentences
}
