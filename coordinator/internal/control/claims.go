package control

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"nereus/coordinator/internal/crashpoint"
	"nereus/coordinator/internal/fleet"
	"nereus/shared/link"
)

// Claim takes a runner from a pool, waiting for its turn, and calls deliver to tell the client. If that fails,
// the runner is released. The request's ID is set here.
func (c *Coordinator) Claim(ctx context.Context, request fleet.Claim, deliver func(link.Task) error) error {
	obtain := c.obtain
	if request.Key != "" {
		unlock, err := c.keys.Lock(ctx, request.Key) // a retry waits for the claim that it repeats
		if err != nil {
			return err
		}
		defer unlock()
		obtain = c.obtainByKey
	}
	began := time.Now()
	runner, err := obtain(ctx, request)
	if c.options.OnClaim != nil && (err == nil || c.hasEnvironment(request.Environment)) {
		c.options.OnClaim(request, time.Since(began), err)
	}
	if err != nil {
		return err
	}
	if err = ctx.Err(); err == nil {
		err = deliver(runner)
	}
	crashpoint.Reach("before-confirm")
	c.update(func(f *fleet.Fleet) { f.Delivered(runner.ID, err == nil) })
	c.log.Debug("runner claimed", "runner_id", runner.ID, "caller", request.Caller, "alloc_id", runner.AllocID, "delivered", err == nil)
	return err
}

func (c *Coordinator) hasEnvironment(id int) (known bool) {
	c.view(func(f *fleet.Fleet) { _, known = f.Pool(id) })
	return known
}

func (c *Coordinator) obtain(ctx context.Context, request fleet.Claim) (link.Task, error) {
	if err := c.confirmUnknown(ctx, request.Environment); err != nil {
		return link.Task{}, err
	}
	if request.MaxRunners > 0 && time.Since(c.started) < startWindow {
		c.AwaitStart(ctx) // else the caller's runners on the nodes that link last would not count
	}
	runner, err := c.queue(ctx, request)
	// The client may just have released a runner through another coordinator, and that report be on its way.
	if errors.Is(err, fleet.ErrMaxRunners) && !c.alone() && c.awaitReports(ctx) == nil {
		return c.queue(ctx, request)
	}
	return runner, err
}

func (c *Coordinator) queue(ctx context.Context, request fleet.Claim) (link.Task, error) {
	request.ID = rand.Text()
	answer := make(chan fleet.Answer, 1)
	c.update(func(f *fleet.Fleet) {
		c.answers[request.ID] = answer
		f.Claim(request)
	})
	var err error
	select {
	case answer := <-answer:
		return answer.Runner, answer.Err
	case <-ctx.Done():
		err = ctx.Err()
	case <-c.life.Done():
		err = fmt.Errorf("%w: the coordinator is stopping", fleet.ErrOverload)
	}
	c.withdraw(request.ID, answer)
	return link.Task{}, err
}

// withdraw ends a claim that nobody waits for. It returns once a retry can find the runner that the claim has got, if any.
func (c *Coordinator) withdraw(claimID string, answer <-chan fleet.Answer) {
	var answerFollows bool
	c.update(func(f *fleet.Fleet) { answerFollows = f.Withdraw(claimID) })
	var late fleet.Answer
	if answerFollows {
		select {
		case late = <-answer:
		case <-c.life.Done():
		}
	}
	c.update(func(f *fleet.Fleet) {
		delete(c.answers, claimID)
		if len(answer) > 0 { // granted as the client left
			late = <-answer
		}
		f.Delivered(late.Runner.ID, false)
	})
}
