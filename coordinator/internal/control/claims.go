package control

import (
	"context"
	"crypto/rand"
	"fmt"
	"sync"
	"time"

	"nereus/coordinator/internal/crashpoint"
	"nereus/coordinator/internal/fleet"
	"nereus/shared/link"
)

// Claim takes a runner from a pool, waiting in order of arrival, and calls deliver to tell the client. If that fails,
// the runner is released. The request's ID is set here.
func (c *Coordinator) Claim(ctx context.Context, request fleet.Claim, deliver func(link.Task) error) error {
	if request.Key != "" {
		unlock, err := c.keys.lock(ctx, request.Key)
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
	if err := c.confirmUnknown(ctx, request.Environment); err != nil {
		return link.Task{}, err
	}
	if request.Key != "" {
		switch first, err := c.reclaim(ctx, request); {
		case err != nil:
			return link.Task{}, err
		case first != nil:
			return *first, nil
		}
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

// reclaim returns the runner of an earlier claim with the same key, or nil. It waits briefly for a node that may have it.
func (c *Coordinator) reclaim(ctx context.Context, request fleet.Claim) (first *link.Task, err error) {
	ctx, cancel := context.WithTimeout(ctx, c.Patience())
	defer cancel()
	err = c.awaitIn(ctx, c.update, func(f *fleet.Fleet) (err error) {
		first, err = f.Reclaim(request)
		return err
	})
	return first, err
}

// keyLocks makes a retry wait for the claim that it repeats.
type keyLocks struct {
	held sync.Map // from an idempotency key to a channel that is closed at its unlock
}

func (k *keyLocks) lock(ctx context.Context, key string) (unlock func(), err error) {
	mine := make(chan struct{})
	for {
		holder, taken := k.held.LoadOrStore(key, mine)
		if !taken {
			return func() {
				k.held.Delete(key)
				close(mine)
			}, nil
		}
		unlocked, _ := holder.(chan struct{})
		select {
		case <-unlocked:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}
