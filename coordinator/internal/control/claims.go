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
	if request.Key != "" {
		unlock, err := c.lockKey(ctx, request.Key)
		if err != nil {
			return err
		}
		defer unlock()
	}
	began := time.Now()
	runner, err := c.obtain(ctx, request)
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
	if request.Key != "" {
		var first *link.Task
		err := c.await(ctx, c.Patience(), func(f *fleet.Fleet) (err error) {
			first, err = f.Reclaim(request)
			return err
		})
		if err != nil {
			return link.Task{}, err
		}
		if first != nil {
			return *first, nil
		}
	}
	request.ID = rand.Text()
	answers := make(chan fleet.Answer, 1)
	c.update(func(f *fleet.Fleet) {
		c.claims[request.ID] = answers
		f.Claim(request)
	})
	defer c.update(func(f *fleet.Fleet) {
		delete(c.claims, request.ID)
		f.Withdraw(request.ID)
		if len(answers) > 0 { // granted as the client left
			f.Delivered((<-answers).Runner.ID, false)
		}
	})
	select {
	case answer := <-answers:
		return answer.Runner, answer.Err
	case <-ctx.Done():
		return link.Task{}, ctx.Err()
	case <-c.life.Done():
		return link.Task{}, fmt.Errorf("%w: the coordinator is stopping", fleet.ErrOverload)
	}
}

// lockKey makes a retry wait for the claim that it repeats.
func (c *Coordinator) lockKey(ctx context.Context, key string) (unlock func(), err error) {
	mine := make(chan struct{})
	for {
		var theirs chan struct{}
		c.read(func(*fleet.Fleet) {
			if theirs = c.keys[key]; theirs == nil {
				c.keys[key] = mine
			}
		})
		if theirs == nil {
			return func() {
				c.read(func(*fleet.Fleet) { delete(c.keys, key) })
				close(mine)
			}, nil
		}
		select {
		case <-theirs:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}
