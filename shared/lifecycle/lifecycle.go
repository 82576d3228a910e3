// Package lifecycle holds the rules by which a task's record changes. The driver runs them around its journal, and the
// coordinator's tests run them in place of a driver.
//
// A task's state only advances, and may jump to Ended from any other:
//
//	a runner:      Starting -> Idle -> Claimed -> Ended
//	a plain task:  Starting -> Running ---------> Ended
//
// Each transition changes the record that it is given, and reports whether it did. It replaces the lease and the
// verdict and never writes through their pointers, so earlier copies of the record stay as they were. The caller gives a
// changed record its new revision.
package lifecycle

import (
	"slices"
	"time"

	"nereus/shared/link"
	"nereus/shared/verdict"
)

// sources lists for each state those from which a task may enter it.
var sources = map[link.State][]link.State{
	link.Running: {link.Starting},
	link.Idle:    {link.Starting},
	link.Claimed: {link.Idle},
	link.Ended:   {link.Starting, link.Running, link.Idle, link.Claimed},
}

// advance is the only place where a state changes.
func advance(task *link.Task, to link.State) bool {
	if !slices.Contains(sources[to], task.State) {
		return false
	}
	task.State = to
	return true
}

// Ready makes a starting runner Idle, and a starting plain task Running.
func Ready(task *link.Task) bool {
	if task.Runner {
		return advance(task, link.Idle)
	}
	return advance(task, link.Running)
}

// Admit lets every coordinator offer a runner that has not ended.
func Admit(task *link.Task) bool {
	if !task.Runner || task.State == link.Ended || Admitted(*task) {
		return false
	}
	task.Admitted = true
	return true
}

// Admitted reports whether a runner is admitted, and with it its slot's next. A driver below link.PeersVersion recorded
// a claim without saying so.
func Admitted(task link.Task) bool { return task.Admitted || task.Lease != nil }

// Claim grants the lease if the runner is idle, and admits it.
func Claim(task *link.Task, lease link.Lease, now time.Time) bool {
	if !advance(task, link.Claimed) {
		return false
	}
	lease.Granted, lease.LastActive, lease.Confirmed = now, now, false
	task.Lease, task.Admitted = &lease, true
	return true
}

// Amend confirms the lease of a claimed runner. With inactivity it also sets that timeout and restarts it.
func Amend(task *link.Task, inactivity *time.Duration, now time.Time) bool {
	if task.State != link.Claimed || task.Lease.Confirmed && inactivity == nil {
		return false
	}
	lease := *task.Lease
	lease.Confirmed = true
	if inactivity != nil {
		lease.Inactivity, lease.LastActive = *inactivity, now
	}
	task.Lease = &lease
	return true
}

// Use notes that a client has used a claimed runner, which confirms the lease and restarts its inactivity timeout.
func Use(task *link.Task, now time.Time) bool {
	return task.State == link.Claimed && Amend(task, &task.Lease.Inactivity, now)
}

// KeepAlive restarts the inactivity timeout of a claimed runner, and leaves its lease as confirmed as it is.
func KeepAlive(task *link.Task, now time.Time) bool {
	if task.State != link.Claimed {
		return false
	}
	lease := *task.Lease
	lease.LastActive = now
	task.Lease = &lease
	return true
}

// Retire ends a runner that is not claimed.
func Retire(task *link.Task, v verdict.Verdict) bool {
	return task.Runner && task.State != link.Claimed && End(task, v)
}

// End ends a task that has not ended before. The ending is settled unless Nomad has yet to say why it stopped the task.
func End(task *link.Task, v verdict.Verdict) bool {
	if !advance(task, link.Ended) {
		return false
	}
	task.Verdict, task.Settled = &v, v.Reason != verdict.Stopped
	beginFinalSnapshot(task)
	return true
}

// Settle refines an ending that is not yet settled with Nomad's reason for the stop.
func Settle(task *link.Task, why verdict.Verdict) bool {
	if task.State != link.Ended || task.Settled {
		return false
	}
	task.Verdict, task.Settled = new(task.Verdict.Refine(why)), true
	return true
}

// Override gives a task the verdict that its clients were told while its node was out of reach. It ends a task that
// still lives. If the task has a verdict of its own, that becomes evidence.
func Override(task *link.Task, told verdict.Verdict) bool {
	if own := task.Verdict; own != nil {
		if task.Settled && own.Reason == told.Reason {
			return false
		}
		seen := verdict.Evidence{Source: verdict.FromDriver, Time: own.Time, Fact: "on its node it ended as " + own.String()}
		told = told.With(own.Evidence...).With(seen)
	}
	advance(task, link.Ended)
	task.Verdict, task.Settled = &told, true
	beginFinalSnapshot(task)
	return true
}
