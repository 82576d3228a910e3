package ending

import (
	"time"

	"nereus/driver/internal/journal"
	"nereus/shared/signals"
	"nereus/shared/verdict"
)

// The kernel counts a container's kills for memory, and does not say whose process each one hit. So an ending that looks
// like SIGKILL is matched with the kills that fell into the execution's life, and each kill is given to one ending.

// promptly is how soon after a kill its victim's end is seen. A later end may have another cause.
const promptly = 2 * time.Second

// maxSightings bounds what a runner's record keeps of its kills.
const maxSightings = 32

// killShare divides the kills during one execution by what the endings before it have made of them.
type killShare struct {
	// free is how many explain no other ending. It is below zero if more endings than kills were suspected.
	free int
	// doubtful is how many went to an ending that they may not have caused.
	doubtful int
	// shared says that another execution ran too, and may have suffered them.
	shared bool
}

func (e Execution) share() killShare {
	start := e.Status.OOMKills
	share := killShare{free: int(e.kills()), shared: e.OthersRun}
	for _, other := range e.Sightings {
		if other.UpTo <= start {
			continue
		}
		share.shared = true
		if other.Fatal {
			share.free--
		}
		// If the other saw kills from before this execution began, one of those may have been its own.
		if other.Fatal && (other.Inferred || other.After < start) {
			share.doubtful++
		}
	}
	return share
}

// blameMemory returns exit, the verdict by the program's status, or OOMKilled if a kill for memory explains that status.
func (e Execution) blameMemory(exit verdict.Verdict) verdict.Verdict {
	status := e.Status
	// A shell exits with this code when its child is killed, but so can any program.
	bySignal, byCode := status.Signal == sigKILL, status.Signal == 0 && status.ExitCode == signals.KilledCode
	if !bySignal && !byCode || e.kills() == 0 || e.SentKill {
		return exit
	}
	share := e.share()
	diedWithAKill := bySignal && status.Ended.Sub(e.Memory.LastKill) < promptly
	oom := oomKilled(e.Memory, e.kills(), e.MemoryLimit, status.Ended).With(exit.Evidence...)
	switch {
	case share.free > 0 && (!share.shared || diedWithAKill):
		return oom
	case share.free > 0, share.doubtful > 0 && bySignal:
		oom.Inferred = true
		return oom.With(fact(verdict.FromDriver, status.Ended, "another execution ran too, and the kernel does not say whose process it killed"))
	default:
		exit.Inferred = share.doubtful > 0 || diedWithAKill
		return exit.With(fact(verdict.FromDriver, status.Ended, "each kill for memory already explains the end of another execution"))
	}
}

// SightingsAfter returns the runner's sightings once the execution has been given that verdict.
func (e Execution) SightingsAfter(v verdict.Verdict) []journal.KillSighting {
	if e.kills() == 0 || e.Status.Started.IsZero() {
		return e.Sightings
	}
	own := journal.KillSighting{After: e.Status.OOMKills, UpTo: e.Memory.Kills, Fatal: v.Reason == verdict.OOMKilled, Inferred: v.Inferred}
	sightings := append(append([]journal.KillSighting{}, e.Sightings...), own)
	if len(sightings) > maxSightings {
		// The two oldest become one that explains nothing. Later verdicts about their kills are then inferred.
		sightings[1] = journal.KillSighting{After: min(sightings[0].After, sightings[1].After), UpTo: sightings[1].UpTo}
		sightings = sightings[1:]
	}
	return sightings
}
