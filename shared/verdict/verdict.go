// Package verdict holds the words in which Nereus says why something ended.
package verdict

import (
	"fmt"
	"slices"
	"time"
)

// Reason says why an execution, a runner or a plain task ended.
type Reason string

// Reasons of executions.
const (
	Exited      Reason = "exited"
	Signaled    Reason = "signaled"
	CPUExceeded Reason = "cpu_exceeded"
	Cancelled   Reason = "cancelled"
	RunnerEnded Reason = "runner_ended"
	// OutputExceeded is only for isolated steps.
	OutputExceeded Reason = "output_exceeded"
)

// Reasons of executions, runners and plain tasks alike.
const (
	OOMKilled   Reason = "oom_killed"
	StartFailed Reason = "start_failed"
	TimedOut    Reason = "timed_out"
)

// Reasons of runners and plain tasks.
const (
	Completed        Reason = "completed"
	Failed           Reason = "failed"
	Released         Reason = "released"
	Inactive         Reason = "inactive"
	Surplus          Reason = "surplus"
	Outdated         Reason = "outdated"
	Stopped          Reason = "stopped"
	Restarted        Reason = "restarted"
	Drained          Reason = "drained"
	Preempted        Reason = "preempted"
	KilledExternally Reason = "killed_externally"
	EngineRestarted  Reason = "engine_restarted"
	NodeRebooted     Reason = "node_rebooted"
	NodeLost         Reason = "node_lost"
)

var expectedReasons = []Reason{
	Exited, Cancelled, Completed, Released, Inactive, Surplus, Outdated, Stopped, Restarted, Drained,
}

// Expected reports whether the program, its client or an operator asked for such an ending.
func (r Reason) Expected() bool { return slices.Contains(expectedReasons, r) }

// Source is who observed a fact.
type Source string

// The sources.
const (
	FromKernel      Source = "kernel"
	FromDocker      Source = "docker"
	FromSupervisor  Source = "supervisor"
	FromDriver      Source = "driver"
	FromNomad       Source = "nomad"
	FromCoordinator Source = "coordinator"
)

// Evidence is one fact that a verdict rests on.
type Evidence struct {
	Source Source    `json:"source"`
	Time   time.Time `json:"time"`
	Fact   string    `json:"fact"`
}

// Verdict is the reason given to users, with its evidence.
type Verdict struct {
	Reason   Reason    `json:"reason"`
	Expected bool      `json:"expected"`
	Time     time.Time `json:"time"`
	// ExitCode is set if the process was seen to end; after a signal it is 128 plus the signal.
	ExitCode *int `json:"exitCode,omitempty"`
	Signal   int  `json:"signal,omitempty"`
	// Cause says in a few words what the reason alone does not, such as why a start failed.
	Cause string `json:"cause,omitempty"`
	// RunnerReason is why the runner ended, if Reason is RunnerEnded.
	RunnerReason Reason `json:"runnerReason,omitempty"`
	// SurvivedOOMKills counts the processes that the kernel killed for lack of memory while an execution ran, if that is not why it
	// ended. Unless the execution was isolated, they may have been another's in the same runner.
	SurvivedOOMKills int `json:"survivedOomKills,omitempty"`
	// Inferred marks a reason that the evidence suggests and does not prove.
	Inferred bool       `json:"inferred,omitempty"`
	Evidence []Evidence `json:"evidence"`
}

// New returns a verdict that rests on one fact.
func New(reason Reason, source Source, at time.Time, fact string) Verdict {
	return Verdict{Reason: reason, Expected: reason.Expected(), Time: at, Evidence: []Evidence{{source, at, fact}}}
}

// With returns the verdict with more evidence.
func (v Verdict) With(evidence ...Evidence) Verdict {
	v.Evidence = slices.Concat(v.Evidence, evidence)
	return v
}

// Refine replaces Stopped with the reason for which Nomad stopped the task. Every other verdict is returned as it is.
func (v Verdict) Refine(why Verdict) Verdict {
	if v.Reason != Stopped {
		return v
	}
	v.Reason, v.Expected, v.Inferred = why.Reason, why.Expected, why.Inferred
	if why.Cause != "" {
		v.Cause = why.Cause
	}
	return v.With(why.Evidence...)
}

// OfExecution returns the verdict of an execution that was cut off when its runner ended with v.
func (v Verdict) OfExecution() Verdict {
	cut := Verdict{Reason: RunnerEnded, RunnerReason: v.Reason, Expected: v.Expected, Time: v.Time, Cause: v.Cause}
	return cut.With(v.Evidence...)
}

// String returns the verdict in one line, such as "exited 137" or "start_failed: no such image".
func (v Verdict) String() string {
	line := string(v.Reason)
	switch {
	case (v.Reason == Exited || v.Reason == Failed) && v.ExitCode != nil:
		line += fmt.Sprint(" ", *v.ExitCode)
	case v.Reason == Signaled:
		line += fmt.Sprint(" ", v.Signal)
	case v.Reason == RunnerEnded:
		line += fmt.Sprintf(" (%s)", v.RunnerReason)
	}
	if v.Inferred {
		line += " (inferred)"
	}
	if v.Cause != "" {
		line += ": " + v.Cause
	}
	return line
}
