package control

import (
	"context"
	"crypto/rand"
	"fmt"
	"time"

	"nereus/coordinator/internal/crashpoint"
	"nereus/coordinator/internal/fleet"
	"nereus/shared/link"
)

// Claim takes a runner from a pool, waiting in order of arrival, and calls deliver to tell the client. If that fails,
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
	if c.options.OnClaim != nil {
		c.options.OnClaim(request.Environment, time.Since(began), err)
	}
	if err != nil {
		return err
	}
	if err = ctx.Err(); err == nil {
		err = deliver(runner)
	}
	crashpoint.Reach("before-confirm")
	c.update(func(f *fleet.Fleet) { f.Delivered(runner.ID, err == nil) })
	c.log.Debug("runner claimed", "runner_id", runner.ID, "alloc_id", runner.AllocID, "delivered", err == nil)
	return err
}

func (c *Coordinator) obtain(ctx context.Context, request fleet.Claim) (link.Task, error) {
	if err := c.confirmUnknown(ctx, request.Environment); err != nil {
		return link.Task{}, err
	}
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
	c.update(func(f *fleet.Fleet) {
		delete(c.answers, request.ID)
		f.Withdraw(request.ID)
		if len(answer) > 0 { // granted as the client left
			f.Delivered((<-answer).Runner.ID, false)
		}
	})
	return link.Task{}, err
}
