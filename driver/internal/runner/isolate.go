package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"nereus/driver/internal/disk"
	"nereus/driver/internal/sandbox"
	"nereus/shared/link"
	"nereus/shared/wire"
)

// isolate serves a link.Isolate, whose comment has the order of frames.
func (r *Runner) isolate(client *wire.Conn, request link.Isolate) error {
	if err := cmp.Or(r.checkIsolate(request), r.noteUse(), r.awaitRecords()); err != nil {
		return err
	}
	reopen, err := r.closeGate(r.checkNothingRuns)
	if err != nil {
		return err
	}
	defer reopen()
	if r.programsKeepAlive() {
		defer r.stayActive()()
	}
	// ctx ends with the runner, the driver or the client's stream.
	ctx, cancel := context.WithCancelCause(r.ctx)
	defer cancel(nil)
	err = r.runSteps(ctx, cancel, client, request)
	switch {
	case r.ctx.Err() != nil:
		return r.whyNotServed()
	case err == nil || wire.CodeOf(err) != "" || errors.Is(err, wire.ErrProtocol):
		return err
	case ctx.Err() != nil:
		return context.Cause(ctx)
	}
	r.Log.Warn("cannot isolate a step", "error", err)
	return wire.Failf(wire.Unavailable, "the node cannot isolate the step: %v", err)
}

func (r *Runner) checkIsolate(request link.Isolate) error {
	if r.Isolator == nil || r.Entry.Task().StepRoom == nil {
		return wire.Failf(wire.Unsupported, "isolation: this runner's sandbox cannot isolate steps")
	}
	for _, step := range request.Steps() {
		_, used := r.Entry.Execution(step.ID)
		switch {
		case step.ID == "" || len(step.ID) > maxID || used || request.Peer != nil && request.Peer.ID == request.Step.ID:
			return wire.Failf(wire.Invalid, "a step needs a new id of 1 to %d bytes", maxID)
		case step.Isolation != link.Fork && step.Isolation != link.Fresh:
			return wire.Failf(wire.Unsupported, "isolation: this driver knows no %.40q", step.Isolation)
		case min(step.MemoryLimit, step.StackLimit, step.WriteLimit, step.ProcessLimit) < 0:
			return wire.Failf(wire.Invalid, "a step's limit is negative")
		}
	}
	return nil
}

// runSteps returns once nothing is left of the steps, and the runner is thawed.
func (r *Runner) runSteps(ctx context.Context, cancel context.CancelCauseFunc, client *wire.Conn, request link.Isolate) error {
	held, thaw, err := r.Isolator.Freeze(ctx)
	if err != nil {
		return err
	}
	defer thaw()
	var steps []*step
	for i, asked := range request.Steps() {
		steps = append(steps, &step{runner: r, limits: asked, role: sandbox.Roles[i], ended: make(chan struct{})})
	}
	if len(steps) == 2 {
		steps[0].peer, steps[1].peer = steps[1], steps[0]
	}
	defer func() { _ = each(steps, (*step).remove) }() // the sandbox logs a failure
	free, err := r.freeDisk()
	if err != nil {
		return err
	}
	if err := each(steps, func(s *step) error { return s.open(ctx, free/int64(len(steps))) }); err != nil {
		return err
	}

	programs := make(chan struct{})
	go func() {
		err := receivePrograms(client, steps)
		if err == nil {
			close(programs)
			_, _ = client.Receive()
		}
		cancel(cmp.Or(err, errClientGone))
	}()
	if err := client.Send(wire.Done{}); err != nil {
		return errClientGone
	}
	select {
	case <-programs:
	case <-ctx.Done():
		return ctx.Err()
	}
	if err := r.shareRoom(steps, held, free); err != nil {
		return err
	}
	// Neither starts before both can, so that neither's time runs while it waits for the other's start.
	if err := each(steps, (*step).hold); err != nil {
		return err
	}
	if err := each(steps, func(s *step) error { return s.run(ctx) }); err != nil {
		return err
	}
	if err := r.recordSteps(steps); err != nil {
		return err
	}
	go sendResults(client, steps) // a client that does not read must not hold up the removal
	<-ctx.Done()
	return nil
}

// each works on a step and its peer at once.
func each(steps []*step, work func(*step) error) error {
	var group errgroup.Group
	for _, s := range steps {
		group.Go(func() error { return work(s) })
	}
	return group.Wait()
}

// freeDisk returns how many more bytes the runner could write. Its steps do so in its place.
func (r *Runner) freeDisk() (int64, error) {
	usage, err := r.Quota.Usage()
	return max(usage.Room-disk.Margin, 0), err
}

// shareRoom fits the steps' limits into what the runner has left. held is its processes' memory, and free its disk before the
// steps got their files.
func (r *Runner) shareRoom(steps []*step, held, free int64) error {
	room := *r.Entry.Task().StepRoom
	room.Memory -= max(held-link.SupervisorMemory, 0)
	var asked []link.Step
	for _, s := range steps {
		var err error
		if s.diskBefore, err = s.sandbox.Quota().Usage(); err != nil {
			return err
		}
		free -= s.diskBefore.Bytes
		asked = append(asked, s.limits)
	}
	room.Disk = max(free, int64(len(steps))) // 0 would be no limit
	shared, err := room.Share(asked...)
	if err != nil {
		return wire.Failf(wire.TooLarge, "%v, now that the runner's own processes and files have taken theirs", err)
	}
	for i, s := range steps {
		s.limits = shared[i]
	}
	return nil
}

// receivePrograms reads the frames up to Done.
func receivePrograms(client *wire.Conn, steps []*step) error {
	for count := 0; ; {
		frame, err := client.ReceiveRequest()
		switch {
		case err != nil:
			return errClientGone
		case frame.Kind == wire.KindDone && count == len(steps):
			return nil
		case frame.Kind == wire.KindData && len(steps) == 1:
			err = steps[0].addStdin(frame.Payload)
		case frame.Kind == wire.KindPrepare && count < len(steps):
			err = wire.Handle(frame, steps[count].setProgram)
			count++
		default:
			err = allowNothing(frame)
		}
		if err != nil {
			return err
		}
	}
}

// recordSteps stores the executions of steps that have ended. One that was broken off has no record, since it has no verdict.
func (r *Runner) recordSteps(steps []*step) error {
	if len(steps) > 1 {
		first := slices.MinFunc(steps, func(a, b *step) int { return a.record.Verdict.Time.Compare(b.record.Verdict.Time) })
		first.record.EndedFirst = true
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, s := range steps {
		if _, err := r.Entry.PutExecution(s.record); err != nil {
			return fmt.Errorf("record the step: %w", err)
		}
		s.recorded = true
	}
	return nil
}

func sendResults(client *wire.Conn, steps []*step) {
	for _, s := range steps {
		for _, output := range []*output{&s.stdout, &s.stderr} {
			offset := int64(0)
			for part := range slices.Chunk(output.head, batchSize) {
				if offset > 0 && client.Flush() != nil {
					return
				}
				client.QueueChunk(wire.Chunk{Stream: output.stream, Offset: offset, Data: part})
				offset += int64(len(part))
			}
		}
		if client.Send(s.record.Execution) != nil {
			return
		}
	}
}
