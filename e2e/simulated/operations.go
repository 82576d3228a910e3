package simulated

import (
	"slices"
	"time"

	"nereus/shared/link"
	"nereus/shared/verdict"
	"nereus/shared/wire"
)

// serve carries out one operation of the coordinator.
func (n *Node) serve(stream *wire.Conn) {
	defer stream.Close()
	frame, err := stream.Receive()
	if err != nil {
		return
	}
	n.mu.Lock()
	n.asked[frame.Kind]++
	refused := n.refused[frame.Kind]
	n.mu.Unlock()
	if refused {
		err = wire.Failf(wire.Unavailable, "the journal cannot be written")
	} else {
		err = n.answer(stream, frame)
	}
	if err != nil {
		_ = stream.Send(wire.AsFailure(err)) // the stream may be what failed
	}
}

func (n *Node) answer(stream *wire.Conn, frame wire.Frame) error {
	change := func(id string, transition func(*link.Task) bool) error {
		task, changed, err := n.change(id, transition)
		switch {
		case err != nil:
			return err
		case frame.Kind == link.KindEnd && !changed:
			return wire.Failf(wire.Gone, "runner %s has ended", id)
		}
		return stream.Send(task)
	}
	switch frame.Kind {
	case link.KindClaim:
		return wire.Handle(frame, func(r link.Claim) error {
			return change(r.RunnerID, func(task *link.Task) bool { return claim(task, r.Lease) })
		})
	case link.KindAmend:
		return wire.Handle(frame, func(r link.Amend) error {
			return change(r.RunnerID, func(task *link.Task) bool { return amend(task, r.Inactivity) })
		})
	case link.KindRetire:
		return wire.Handle(frame, func(r link.Retire) error {
			return change(r.RunnerID, func(task *link.Task) bool { return task.Runner && task.State != link.Claimed && end(task, r.Verdict) })
		})
	case link.KindEnd:
		return wire.Handle(frame, func(r link.End) error {
			return change(r.RunnerID, func(task *link.Task) bool { return end(task, r.Verdict) })
		})
	case link.KindSettle:
		return wire.Handle(frame, func(r link.Settle) error {
			return change(r.TaskID, func(task *link.Task) bool { return settle(task, r) })
		})
	case link.KindDescribe:
		return wire.Handle(frame, func(r link.Describe) error { return stream.Send(n.describe(r)...) })
	case link.KindRoute: // in place of a supervisor's answer, a runner says Done
		return wire.Handle(frame, func(r link.Route) error {
			if n.Task(r.RunnerID).State != link.Claimed {
				return wire.Failf(wire.Gone, "runner %s is not claimed", r.RunnerID)
			}
			return stream.Send(wire.Done{})
		})
	case link.KindRefreshImage:
		return stream.Send(wire.Done{})
	default:
		return wire.Failf(wire.Unsupported, "a simulated driver has no operation of kind %d", frame.Kind)
	}
}

// change applies a transition, which says whether it changed the task.
func (n *Node) change(id string, transition func(*link.Task) bool) (task link.Task, changed bool, err error) {
	n.mu.Lock()
	task, known := n.tasks[id]
	lived := task.State != link.Ended
	if changed = known && transition(&task); changed {
		task = n.store(task)
	}
	n.mu.Unlock()
	if !known {
		return task, false, wire.Failf(wire.Gone, "this node has no record of %s", id)
	}
	if lived && task.State == link.Ended {
		n.tellNomad(task.JobID)
	}
	return task, changed, nil
}

func (n *Node) describe(request link.Describe) (answer []wire.Message) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for id, task := range n.tasks {
		ranIt := slices.ContainsFunc(n.executions[id], func(e link.Execution) bool { return e.ID == request.ID })
		if !ranIt && !slices.Contains([]string{id, task.AllocID, task.JobID}, request.ID) {
			continue
		}
		answer = append(answer, task)
		for _, execution := range n.executions[id] {
			if request.Executions {
				answer = append(answer, execution)
			}
		}
	}
	return append(answer, wire.Done{})
}

func claim(task *link.Task, lease link.Lease) bool {
	if task.State != link.Idle {
		return false
	}
	lease.Granted, lease.LastActive = time.Now(), time.Now()
	task.State, task.Lease = link.Claimed, &lease
	return true
}

func amend(task *link.Task, inactivity *time.Duration) bool {
	if task.State != link.Claimed {
		return false
	}
	task.Lease = new(*task.Lease)
	if task.Lease.Confirmed = true; inactivity != nil {
		task.Lease.Inactivity = *inactivity
	}
	return true
}

func end(task *link.Task, v verdict.Verdict) bool {
	if task.State == link.Ended {
		return false
	}
	task.State, task.Verdict, task.Settled = link.Ended, &v, v.Reason != verdict.Stopped
	return true
}

func settle(task *link.Task, request link.Settle) bool {
	switch {
	case request.Override:
		task.State, task.Verdict = link.Ended, &request.Why
	case task.State == link.Ended && !task.Settled:
		task.Verdict = new(task.Verdict.Refine(request.Why))
	default:
		return false
	}
	task.Settled = true
	return true
}
