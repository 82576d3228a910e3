// Package ending decides how a task or an execution ended. It is pure: facts go in, and a verdict comes out.
package ending

import (
	"fmt"
	"slices"
	"time"

	"nereus/driver/internal/cgroup"
	"nereus/driver/internal/journal"
	"nereus/shared/signals"
	"nereus/shared/verdict"
)

const (
	sigINT, sigQUIT, sigKILL, sigTERM = 2, 3, 9, 15
	// lostCode is what Docker records for a container whose exit it did not see.
	lostCode = 255
	// shutdownTime is how far apart a cause and an exit may be: a signal and a program that obeys it, or an exit and the
	// restart of the engine that brought it about.
	shutdownTime = 30 * time.Second
)

// Task is what is known of a task whose container no longer runs.
type Task struct {
	Now    time.Time
	Runner bool
	Exit   *Exit // nil if nobody saw it
	// Direct says that it ran in a direct sandbox. Exit is then the kernel's word, which only a parent is sure to get.
	Direct bool
	// Lost is what the driver killed a direct sandbox for: something that it needs was taken from it.
	Lost error
	// Removed says that Docker no longer has the container.
	Removed bool
	// Kills are the signals that Docker was asked to send, by anyone, or that a direct sandbox was sent by the driver. The
	// oldest is first.
	Kills []Kill

	// These are what Nomad asked of the driver. A stop explains an exit between StopAsked and StopLapses.
	StopAsked, StopLapses time.Time
	Signalled             []int

	Rebooted bool
	Shutdown cgroup.Shutdown
	// EngineDown is when the engine was seen to shut down, or else started anew, after the container's start. It is zero
	// with live-restore, which lets containers outlive that.
	EngineDown time.Time

	Memory      cgroup.Memory
	MemoryLimit int64
	// Sightings say which endings of executions those kills explain.
	Sightings   []journal.KillSighting
	JudgedKills uint64 // the count when an execution was last judged, which the runner outlived
}

// Exit is what Docker or the kernel says of a container's end.
type Exit struct {
	Code    int
	Time    time.Time
	OOMFlag bool
}

// Kill is a signal for a container's first process.
type Kill struct {
	Signal int
	Time   time.Time
}

// OfTask returns the verdict of a task. The first rule that has a cause wins.
func OfTask(t Task) verdict.Verdict {
	rules := []func(Task) (verdict.Verdict, bool){
		stopped, rebooted, shutDown, engineRestarted, lost, killed, outOfMemory, engineRestartedLater, removed,
	}
	for _, rule := range rules {
		if v, found := rule(t); found {
			return t.withCommonFacts(v)
		}
	}
	return t.withCommonFacts(ownExit(t))
}

func (t Task) endedAt() time.Time {
	if t.Exit == nil || t.Exit.Time.IsZero() {
		return t.Now
	}
	return t.Exit.Time
}

func (t Task) exitedWith(codes ...int) bool {
	return t.Exit != nil && slices.Contains(codes, t.Exit.Code)
}

// lastKillHitAProgram says that the latest kill for memory was the only one during an execution, whose program it is proved
// to have ended. Only a direct sandbox's counter is sure to lack no kill after that.
func (t Task) lastKillHitAProgram() bool {
	only := journal.KillSighting{After: t.Memory.Kills - 1, UpTo: t.Memory.Kills, Fatal: true}
	return t.Direct && t.Memory.Complete && slices.Contains(t.Sightings, only)
}

// codeMissed says that a direct sandbox has exited with a code that no driver got.
func (t Task) codeMissed() bool { return t.Direct && t.Exit == nil }

// withCommonFacts adds the exit code, the signal and the kills for memory, which a verdict has whatever its reason.
func (t Task) withCommonFacts(v verdict.Verdict) verdict.Verdict {
	v.Time = t.endedAt()
	if t.Exit != nil {
		source := verdict.FromDocker
		if t.Direct {
			source = verdict.FromKernel
		}
		v.ExitCode = new(t.Exit.Code)
		v = v.With(fact(source, v.Time, "the container exited with code %d", t.Exit.Code))
	}
	if t.codeMissed() {
		v = v.With(fact(verdict.FromDriver, v.Time, "the container's exit code is unknown, because the driver that started it has ended"))
	}
	if kill, found := t.fatalKill(); found && t.exitedWith(signals.ExitBase+kill.Signal) {
		v.Signal = kill.Signal
	}
	if t.Memory.Kills > t.JudgedKills && v.Reason != verdict.OOMKilled {
		v = v.With(survivedKills(t.Memory.Kills-t.JudgedKills, v.Time))
		if !t.Runner && v.Cause == "" { // Nomad's events have only the verdict's one line
			v.Cause = "earlier, " + DescribeKills(t.Memory, t.MemoryLimit)
		}
	}
	return v
}

// fatalKill returns the last signal that can account for the exit.
func (t Task) fatalKill() (Kill, bool) {
	for _, kill := range slices.Backward(t.Kills) {
		asksToEnd := slices.Contains([]int{sigINT, sigQUIT, sigTERM}, kill.Signal)
		switch {
		case t.Exit == nil && kill.Signal == sigKILL, t.exitedWith(signals.ExitBase + kill.Signal):
			return kill, true
		case asksToEnd && !t.exitedWith(signals.KilledCode) && t.endedAt().Sub(kill.Time) < shutdownTime:
			return kill, true
		}
	}
	return Kill{}, false
}

// Stopped is the verdict of a task that Nomad stops.
func Stopped(asked time.Time) verdict.Verdict {
	return verdict.New(verdict.Stopped, verdict.FromDriver, asked, "Nomad asked the driver to stop the task")
}

// Each of the following rules returns its verdict, and whether that applies.

func stopped(t Task) (verdict.Verdict, bool) {
	return Stopped(t.StopAsked), !t.endedAt().Before(t.StopAsked) && t.endedAt().Before(t.StopLapses)
}

func rebooted(t Task) (verdict.Verdict, bool) {
	const fact = "the node's boot id is not the one under which the task started"
	return verdict.New(verdict.NodeRebooted, verdict.FromKernel, t.Now, fact), t.Rebooted
}

// shutDown covers an ending that the node's shutdown brought about while the driver still ran. A drain may take long, so a
// task can well end by itself meanwhile.
func shutDown(t Task) (verdict.Verdict, bool) {
	v := verdict.New(verdict.NodeRebooted, verdict.FromDriver, t.endedAt(), "systemd was shutting the node down")
	v.Cause = "the node was shutting down"
	kill, signalled := t.fatalKill()
	if signalled && !slices.Contains(t.Signalled, kill.Signal) || !t.EngineDown.IsZero() { // Docker has stopped
		return v, t.Shutdown >= cgroup.StoppingServices
	}
	_, starved := outOfMemory(t)
	v.Inferred = !t.Runner && !t.exitedWith(signals.KilledCode, signals.ExitBase+sigTERM)
	return v, t.Shutdown == cgroup.KillingTask && !starved
}

func lost(t Task) (verdict.Verdict, bool) {
	if t.Lost == nil {
		return verdict.Verdict{}, false
	}
	return ByDriver(verdict.KilledExternally, t.endedAt(), t.Lost.Error()), true
}

func engineVerdict(t Task) verdict.Verdict {
	const fact = "the engine shut down or restarted without live-restore"
	return verdict.New(verdict.EngineRestarted, verdict.FromDocker, t.EngineDown, fact)
}

func engineRestarted(t Task) (verdict.Verdict, bool) {
	v := engineVerdict(t)
	_, signalled := t.fatalKill()
	v.Inferred = !signalled && !t.Runner && !t.exitedWith(signals.KilledCode, signals.ExitBase+sigTERM, lostCode)
	return v, !t.EngineDown.IsZero() && t.EngineDown.Sub(t.endedAt()) < shutdownTime
}

// engineRestartedLater covers an engine that stayed down for long while no driver watched.
func engineRestartedLater(t Task) (verdict.Verdict, bool) {
	v := engineVerdict(t)
	v.Inferred = true
	return v, !t.EngineDown.IsZero() && t.Exit != nil && (t.Runner || t.exitedWith(signals.KilledCode, signals.ExitBase+sigTERM, lostCode))
}

// killed covers a signal sent through Docker. If Nomad had it sent, the exit is the task's own answer to it.
func killed(t Task) (verdict.Verdict, bool) {
	kill, found := t.fatalKill()
	if slices.Contains(t.Signalled, kill.Signal) {
		return ownExit(t).With(fact(verdict.FromDriver, kill.Time, "Nomad had signal %d sent to the task", kill.Signal)), found
	}
	text := fmt.Sprintf("the engine was asked to send signal %d, and not by the driver", kill.Signal)
	return verdict.New(verdict.KilledExternally, verdict.FromDocker, kill.Time, text), found
}

func outOfMemory(t Task) (verdict.Verdict, bool) {
	// Under gVisor the kernel may kill one of the runtime's own processes, and the container may then exit with any code.
	fatal := t.exitedWith(signals.KilledCode) || t.Runner && t.Exit != nil || t.codeMissed()
	killedJustNow := t.endedAt().Sub(t.Memory.LastKill) < promptly
	if t.Memory.Kills > t.JudgedKills {
		v := oomKilled(t.Memory, t.Memory.Kills-t.JudgedKills, t.MemoryLimit, t.endedAt())
		if v.Inferred = !killedJustNow || t.codeMissed(); !killedJustNow {
			v = v.With(fact(verdict.FromDriver, t.Memory.LastKill, "the container ran on after the last of those kills"))
		}
		return v, fatal
	}
	// An execution's verdict may have counted the kill of the supervisor, which came just after its own.
	if t.Runner && t.Memory.Kills > 0 && killedJustNow && !t.lastKillHitAProgram() {
		v := oomKilled(t.Memory, 1, t.MemoryLimit, t.endedAt())
		v.Inferred = true
		v = v.With(fact(verdict.FromDriver, t.Memory.LastKill, "that kill may have hit an execution instead"))
		return v, t.exitedWith(signals.KilledCode) || t.codeMissed()
	}
	const fact = "the engine flagged the container as out of memory; the kernel's counter went with its cgroup"
	v := verdict.New(verdict.OOMKilled, verdict.FromDocker, t.endedAt(), fact)
	v.Signal, v.Inferred = sigKILL, t.JudgedKills > 0 // the flag may stem from an execution
	return v, t.exitedWith(signals.KilledCode) && t.Exit.OOMFlag && !t.Memory.Complete
}

func removed(t Task) (verdict.Verdict, bool) {
	const fact = "the container was removed, and not by the driver"
	return verdict.New(verdict.KilledExternally, verdict.FromDocker, t.Now, fact), t.Removed && t.Exit == nil
}

// ownExit is the verdict when nothing outside the container is known to have ended it. The exception is a
// supervisor that died of SIGKILL: the kernel lets nothing inside a container send that to its first process.
func ownExit(t Task) verdict.Verdict {
	const unasked = "no stop was asked for, and no kill for memory ended it"
	switch {
	case t.Runner && t.exitedWith(signals.KilledCode) && !slices.Contains(t.Signalled, sigKILL):
		v := verdict.New(verdict.KilledExternally, verdict.FromDriver, t.endedAt(), unasked)
		v.Signal, v.Inferred, v.Cause = sigKILL, true, "the supervisor was killed from outside its container"
		return v
	case t.codeMissed() && len(t.Signalled) == 0: // a supervisor does not exit unless it is signalled, or crashes
		v := verdict.New(verdict.KilledExternally, verdict.FromDriver, t.endedAt(), unasked)
		v.Inferred, v.Cause = true, "the supervisor has ended, most likely by a signal from outside its container"
		return v
	case t.Runner:
		v := verdict.New(verdict.Failed, verdict.FromDriver, t.endedAt(), unasked)
		v.Inferred, v.Cause = t.codeMissed(), "the supervisor exited"
		return v
	case t.exitedWith(0):
		return verdict.New(verdict.Completed, verdict.FromDriver, t.endedAt(), unasked)
	default:
		return verdict.New(verdict.Failed, verdict.FromDriver, t.endedAt(), unasked)
	}
}
