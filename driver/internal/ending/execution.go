package ending

import (
	"fmt"

	"nereus/driver/internal/cgroup"
	"nereus/driver/internal/disk"
	"nereus/driver/internal/journal"
	"nereus/shared/signals"
	"nereus/shared/verdict"
	"nereus/shared/wire"
)

// Execution is what is known of a command that has ended in a living runner.
type Execution struct {
	Status wire.Status
	// Memory was read after the end. Status has the count of kills at the start.
	Memory      cgroup.Memory
	MemoryLimit int64
	// Sightings are what earlier verdicts in the runner have made of its kills. OthersRun says that it has other
	// executions that have started and are not yet judged.
	Sightings []journal.KillSighting
	OthersRun bool
	// SentKill and Cancel are as in journal.Execution.
	SentKill bool
	Cancel   *journal.Cancel
	// Shortage is a sign that the disk refused writes while it ran.
	Shortage *disk.Shortage
}

// OfExecution returns the verdict of an execution.
func OfExecution(e Execution) verdict.Verdict {
	status := e.Status
	switch {
	case status.StartError != "":
		v := e.fromSupervisor(verdict.StartFailed, "the program could not be started")
		v.Cause = status.StartError
		return v
	case status.Started.IsZero():
		return e.fromSupervisor(verdict.Cancelled, "it was given up before a client started it")
	}
	v := e.ofProgram()
	v.ExitCode, v.Signal = new(status.ExitCode), status.Signal
	if status.Signal != 0 {
		v.ExitCode = new(signals.ExitBase + status.Signal)
	}
	if e.kills() > 0 && v.Reason != verdict.OOMKilled {
		v.SurvivedOOMKills = int(e.kills())
		v = v.With(survivedKills(e.kills(), status.Ended))
	}
	if e.diskMatters() {
		v = v.With(fact(verdict.FromKernel, e.Shortage.Time, "%s", e.Shortage.Fact))
	}
	return v
}

// diskMatters says whether the verdict names a shortage of disk space. One that is only suspected is of no use to a
// program that has succeeded, and a cancellation for it already has it as its cause.
func (e Execution) diskMatters() bool {
	failed := e.Status.ExitCode != 0 || e.Status.Signal != 0
	return e.Shortage != nil && (e.Shortage.Seen || failed) && e.Status.Kill != wire.KilledOnRequest
}

// StatusSuffices reports whether any driver would give the same verdict later, from the status alone.
func (e Execution) StatusSuffices() bool {
	looksKilled := e.Status.Kill == "" && (e.Status.Signal == sigKILL || e.Status.ExitCode == signals.KilledCode)
	return !looksKilled && e.kills() == 0 && e.Cancel == nil && !e.diskMatters()
}

func (e Execution) ofProgram() verdict.Verdict {
	status := e.Status
	switch status.Kill {
	case wire.KilledAtTimeLimit:
		return e.fromSupervisor(verdict.TimedOut, "the program was killed at its time limit")
	case wire.KilledAtCPULimit:
		return e.fromSupervisor(verdict.CPUExceeded, "the program was killed at its limit of CPU time")
	case wire.KilledOnRequest:
		return e.cancelled()
	}
	exit := e.fromSupervisor(verdict.Exited, fmt.Sprintf("the program exited with code %d", status.ExitCode))
	if status.Signal != 0 {
		exit = e.fromSupervisor(verdict.Signaled, fmt.Sprintf("the program was ended by signal %d", status.Signal))
	}
	return e.blameMemory(exit)
}

func (e Execution) cancelled() verdict.Verdict {
	v := e.fromSupervisor(verdict.Cancelled, "the program was killed on request")
	if e.Cancel == nil {
		return v
	}
	v.Cause, v.Expected = e.Cancel.Cause, e.Cancel.Expected
	return v.With(fact(verdict.FromDriver, v.Time, "%s", e.Cancel.Cause))
}

// kills is how many processes the kernel killed in the container during the execution.
func (e Execution) kills() uint64 { return e.Memory.Kills - min(e.Status.OOMKills, e.Memory.Kills) }

func (e Execution) fromSupervisor(reason verdict.Reason, fact string) verdict.Verdict {
	return verdict.New(reason, verdict.FromSupervisor, e.Status.Ended, fact)
}
