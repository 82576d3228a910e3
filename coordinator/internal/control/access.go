package control

import (
	"context"
	"errors"
	"iter"
	"runtime"
	"time"

	"nereus/coordinator/internal/fleet"
)

// update changes the fleet and starts what follows from that.
func (c *Coordinator) update(change func(*fleet.Fleet)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.fleet.Advance(time.Now())
	change(c.fleet)
	c.step()
}

// step starts the fleet's next actions, and sets the alarm for the step after. The caller holds mu.
func (c *Coordinator) step() {
	if c.life.Err() != nil {
		return
	}
	for _, action := range c.fleet.Step() {
		c.start(action)
	}
	if c.handedOver() && c.announcing.Err() == nil && c.fleet.JournalOutOfReach() != nil {
		c.stopAnnouncing()
	}
	if next := c.fleet.NextStep(); !next.IsZero() && (c.alarmAt.IsZero() || next.Before(c.alarmAt)) {
		c.alarmAt = next
		c.alarm.Reset(time.Until(next))
	}
}

// letOthersIn interrupts a long update, so that claims need not wait for its end.
func (c *Coordinator) letOthersIn() {
	c.step()
	c.mu.Unlock()
	runtime.Gosched()
	c.mu.Lock()
	c.fleet.Advance(time.Now())
}

// view looks at the fleet and changes nothing.
func (c *Coordinator) view(look func(*fleet.Fleet)) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	look(c.fleet)
}

// scan collects what keep accepts from a view of the whole fleet. It lets waiting updates in after each piece.
func scan[T any](c *Coordinator, all iter.Seq[T], keep func(T) bool) (kept []T) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	seen := 0
	for item := range all {
		if keep(item) {
			kept = append(kept, item)
		}
		if seen++; seen%fleet.PieceSize == 0 {
			c.mu.RUnlock()
			c.mu.RLock()
		}
	}
	return kept
}

func (c *Coordinator) mark() (mark fleet.Mark) {
	c.update(func(f *fleet.Fleet) { mark = f.Mark() })
	return mark
}

// spreadNews wakes waiting requests. The caller holds mu, so they see the step that follows too.
func (c *Coordinator) spreadNews() {
	close(c.news)
	c.news = make(chan struct{})
}

// await runs try in a view, again after each piece of news, while it fails because Nomad or a node is out of reach. At the
// context's deadline it returns the error of one last try, since that names the cause.
func (c *Coordinator) await(ctx context.Context, try func(*fleet.Fleet) error) error {
	return c.awaitIn(ctx, c.view, try)
}

// awaitIn is await, in views or in updates.
func (c *Coordinator) awaitIn(ctx context.Context, access func(func(*fleet.Fleet)), try func(*fleet.Fleet) error) error {
	for {
		var err error
		var news chan struct{}
		late := errors.Is(ctx.Err(), context.DeadlineExceeded)
		access(func(f *fleet.Fleet) { err, news = try(f), c.news })
		if late || !outOfReach(err) {
			return err
		}
		select {
		case <-news:
		case <-c.life.Done():
			return err
		case <-ctx.Done():
			if errors.Is(ctx.Err(), context.Canceled) {
				return ctx.Err()
			}
		}
	}
}
