package lifecycle

import (
	"time"

	"nereus/shared/link"
	"nereus/shared/verdict"
	"nereus/shared/wire"
)

var (
	errBadLease   = wire.Failf(wire.Invalid, "a lease needs a claim id, and an inactivity timeout that is not negative")
	errBadVerdict = wire.Failf(wire.Invalid, "a verdict needs a reason and a time")
)

// Apply carries out a link.Admit, Claim, Amend, Retire, End or Settle. Unless it fails, the task is the answer to send.
func Apply(task *link.Task, request wire.Message, now time.Time) (changed bool, err error) {
	switch request := request.(type) {
	case link.Admit:
		return Admit(task), nil
	case link.Claim:
		if request.Lease.ClaimID == "" || request.Lease.Inactivity < 0 {
			return false, errBadLease
		}
		return Claim(task, request.Lease, now), nil
	case link.Amend:
		return Amend(task, request.Inactivity, now), nil
	case link.Retire:
		return withVerdict(Retire, task, request.Verdict)
	case link.End:
		if request.UnlessConfirmed && task.State == link.Claimed && task.Lease.Confirmed {
			return false, nil
		}
		if changed, err = withVerdict(End, task, request.Verdict); !changed && err == nil {
			err = Gone(*task)
		}
		return changed, err
	case link.Settle:
		if request.Override {
			return withVerdict(Override, task, request.Why)
		}
		return withVerdict(Settle, task, request.Why)
	default:
		return false, wire.Failf(wire.Unsupported, "a %T changes no task", request)
	}
}

func withVerdict(transition func(*link.Task, verdict.Verdict) bool, task *link.Task, v verdict.Verdict) (bool, error) {
	if v.Reason == "" || v.Time.IsZero() {
		return false, errBadVerdict
	}
	return transition(task, v), nil
}

// Gone is the failure of an operation on a task that has ended.
func Gone(task link.Task) wire.Failure {
	return wire.Failf(wire.Gone, "runner %s has ended: %s", task.ID, task.Verdict)
}
