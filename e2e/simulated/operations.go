package simulated

import (
	"slices"
	"time"

	"nereus/shared/lifecycle"
	"nereus/shared/link"
	"nereus/shared/wire"
)

// serve carries out one operation of a coordinator.
func (n *Node) serve(session *link.Session, stream *wire.Conn) {
	defer stream.Close()
	frame, err := stream.Receive()
	if err != nil {
		return
	}
	n.mu.Lock()
	n.asked[frame.Kind]++
	refused, delay := n.refused[frame.Kind], n.delays[frame.Kind]
	n.mu.Unlock()
	if delay > 0 {
		<-time.After(delay)
	}
	if refused {
		err = wire.Failf(wire.Unavailable, "the journal cannot be written")
	} else {
		err = n.answer(session, stream, frame)
	}
	if err != nil {
		_ = stream.Send(wire.AsFailure(err)) // the stream may be what failed
	}
}

func (n *Node) answer(session *link.Session, stream *wire.Conn, frame wire.Frame) error {
	switch frame.Kind {
	case link.KindClaim:
		return apply(n, stream, frame, func(r link.Claim) string { return r.RunnerID })
	case link.KindAmend:
		return apply(n, stream, frame, func(r link.Amend) string { return r.RunnerID })
	case link.KindRetire:
		return apply(n, stream, frame, func(r link.Retire) string { return r.RunnerID })
	case link.KindAdmit:
		return apply(n, stream, frame, func(r link.Admit) string { return r.RunnerID })
	case link.KindEnd:
		return apply(n, stream, frame, func(r link.End) string { return r.RunnerID })
	case link.KindSettle:
		return apply(n, stream, frame, func(r link.Settle) string { return r.TaskID })
	case link.KindFill:
		return answerWithTask(stream, frame, n.fill)
	case link.KindCloseSlot:
		return answerWithTask(stream, frame, n.closeSlot)
	case link.KindDescribe:
		return wire.Handle(frame, func(r link.Describe) error { return stream.Send(n.describe(r)...) })
	case link.KindRoute: // in place of a supervisor's answer, a runner says Done
		return wire.Handle(frame, func(r link.Route) error {
			if n.Task(r.RunnerID).State != link.Claimed {
				return wire.Failf(wire.Gone, "runner %s is not claimed", r.RunnerID)
			}
			return stream.Send(wire.Done{})
		})
	case link.KindNotice:
		return wire.Handle(frame, func(notice link.Notice) error {
			n.relay(session, notice)
			return stream.Send(wire.Done{})
		})
	case link.KindEcho:
		return wire.Handle(frame, func(echo link.Echo) error {
			n.mu.Lock()
			n.reportOn(session, link.Report{Echo: &echo})
			n.mu.Unlock()
			return stream.Send(wire.Done{})
		})
	case link.KindHoldKey:
		return wire.Handle(frame, func(r link.HoldKey) error { return n.keys.Serve(stream, r) })
	case link.KindRefreshImage, link.KindKeepImages:
		return stream.Send(wire.Done{})
	default:
		return wire.Failf(wire.Unsupported, "a simulated driver has no operation of kind %d", frame.Kind)
	}
}

// apply serves a request that changes a task, by the real driver's rules.
func apply[Request wire.Message](n *Node, stream *wire.Conn, frame wire.Frame, taskID func(Request) string) error {
	return answerWithTask(stream, frame, func(request Request) (link.Task, error) { return n.change(taskID(request), request) })
}

func answerWithTask[Request wire.Message](stream *wire.Conn, frame wire.Frame, serve func(Request) (link.Task, error)) error {
	return wire.Handle(frame, func(request Request) error {
		task, err := serve(request)
		if err != nil {
			return err
		}
		return stream.Send(task)
	})
}

func (n *Node) change(id string, request wire.Message) (link.Task, error) {
	n.mu.Lock()
	task, known := n.tasks[id]
	if !known {
		n.mu.Unlock()
		return task, wire.Failf(wire.Gone, "this node has no record of %s", id)
	}
	lived := task.State != link.Ended
	changed, err := lifecycle.Apply(&task, request, time.Now())
	if changed {
		task = n.store(task)
	}
	open := n.open[task.AllocID].Open
	n.mu.Unlock()
	switch {
	case !lived || task.State != link.Ended:
	case !open:
		n.tellNomad(task.JobID)
	case lifecycle.EndsSlot(task):
		_, _ = n.closeSlot(link.CloseSlot{AllocID: task.AllocID}) // the coordinator may have been quicker
	}
	return task, err
}

func (n *Node) describe(request link.Describe) (answer []wire.Message) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for id, task := range n.tasks {
		ranIt := slices.ContainsFunc(n.executions[id], func(e link.Execution) bool { return e.ID == request.ID })
		isLatest := n.latest[task.AllocID] == id && (request.ID == task.AllocID || request.ID == task.JobID)
		if !ranIt && !isLatest && request.ID != id {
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
