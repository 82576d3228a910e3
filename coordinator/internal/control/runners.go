package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"nereus/coordinator/internal/crashpoint"
	"nereus/coordinator/internal/fleet"
	"nereus/coordinator/internal/linkserver"
	"nereus/shared/link"
	"nereus/shared/retry"
	"nereus/shared/verdict"
	"nereus/shared/wire"
)

// Pacing spaces the attempts at any operation on a runner. The caller's deadline says how long they go on.
var Pacing = retry.Policy{First: 10 * time.Millisecond, Longest: 500 * time.Millisecond}

// minPatience covers the restart of a driver, even where claims are set not to wait.
const minPatience, maxPatience = 5 * time.Second, 15 * time.Second

// Patience is how long a request should wait for a node that is not linked.
func (c *Coordinator) Patience() time.Duration {
	return min(max(c.options.ClaimWait, minPatience), maxPatience)
}

// locate returns the link to a claimed runner, and waits for that as long as the context allows. With evenEnded it also
// returns that of a runner which has ended on a linked node, because the driver may know more of its executions.
func (c *Coordinator) locate(ctx context.Context, id string, evenEnded bool) (*linkserver.Link, error) {
	select {
	case <-c.firstList: // it names the runners that were given up as lost
	case <-ctx.Done():
		if errors.Is(ctx.Err(), context.Canceled) {
			return nil, ctx.Err()
		}
	}
	driver, err := c.awaitDriver(ctx, id, evenEnded)
	if gone, ok := errors.AsType[*GoneError](err); ok && gone.Record.FinalSnapshot.Pending() {
		return nil, c.WhyGone(ctx, id) // another coordinator may have stored it, and told the client
	} else if driver != nil || err != nil {
		return driver, err
	}
	// Another coordinator may have granted the claim, and its report be on the way. The search waits for that.
	record, found, searchErr := c.find(ctx, id, false)
	switch driver, err := c.awaitDriver(ctx, id, evenEnded); {
	case driver != nil || err != nil:
		return driver, err
	case !found:
		return nil, cmp.Or[error](searchErr, c.goneUnknown(id))
	case record.Verdict == nil && !record.Linked:
		return nil, unlinkedError(record.Task)
	default:
		return nil, Gone(record.Entry)
	}
}

// awaitDriver is locate by the reports alone. It returns neither link nor error if they show no claim of the runner.
func (c *Coordinator) awaitDriver(ctx context.Context, id string, evenEnded bool) (driver *linkserver.Link, err error) {
	look := func(f *fleet.Fleet) error {
		runner, known := f.Task(id)
		switch {
		case !known:
			return f.Uncertainty()
		case runner.Verdict != nil && (!evenEnded || !runner.Linked || runner.Verdict.Reason == verdict.NodeLost):
			return Gone(runner)
		case !runner.Runner:
			return Gone(runner)
		case !runner.Linked && c.handedOver():
			return ErrHandedOver
		case !runner.Linked:
			return unlinkedError(runner.Task)
		case runner.Lease != nil:
			driver = c.links[runner.DriverID]
		}
		return nil
	}
	if !evenEnded { // a program that has started cannot move to another coordinator
		look = unlessLagging(look)
	}
	err = c.await(ctx, look)
	return driver, err
}

func unlinkedError(runner link.Task) error {
	return fmt.Errorf("%w: runner %s is on node %s, whose driver is not linked", fleet.ErrNodeUnreachable, runner.ID, runner.NodeName)
}

// Open returns a connection for one operation in a claimed runner. It makes one attempt, and waits for an unlinked node as
// long as the context allows. After fleet.ErrNodeUnreachable, another attempt may succeed.
func (c *Coordinator) Open(ctx context.Context, to link.Route) (*wire.Conn, error) {
	return c.route(ctx, to, false)
}

// Resume is Open for a program that has started: it reaches the driver's record of the program even if the runner has
// ended. Without a deadline, it waits until the node returns or is lost.
func (c *Coordinator) Resume(ctx context.Context, to link.Route) (*wire.Conn, error) {
	return c.route(ctx, to, true)
}

func (c *Coordinator) route(ctx context.Context, to link.Route, evenEnded bool) (*wire.Conn, error) {
	driver, err := c.locate(ctx, to.RunnerID, evenEnded)
	if err != nil {
		return nil, err
	}
	conn, err := driver.Route(to)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", fleet.ErrNodeUnreachable, err)
	}
	return conn, nil
}

// WhyGone explains a driver's answer Gone. It returns a *GoneError.
func (c *Coordinator) WhyGone(ctx context.Context, runnerID string) error {
	record, found, _ := c.find(ctx, runnerID, false)
	if !found {
		return c.goneUnknown(runnerID)
	}
	return Gone(record.Entry)
}

// Release ends a claimed runner. While its node is out of reach, it keeps trying until the context ends.
func (c *Coordinator) Release(ctx context.Context, runnerID string) error {
	ending := ownVerdict(verdict.Released, "its client released it")
	crashpoint.Reach("before-release")
	_, err := c.operate(ctx, runnerID, link.End{RunnerID: runnerID, Verdict: ending})
	crashpoint.Reach("after-release")
	// A repetition after a lost answer finds the runner ended, by this very request.
	if gone, ok := errors.AsType[*GoneError](err); ok && gone.Verdict != nil && gone.Verdict.Time.Equal(ending.Time) {
		return nil
	}
	return err
}

// SetInactivity changes and restarts a claimed runner's inactivity timeout. It keeps trying as Release does.
func (c *Coordinator) SetInactivity(ctx context.Context, runnerID string, timeout time.Duration) (link.Task, error) {
	runner, err := c.operate(ctx, runnerID, link.Amend{RunnerID: runnerID, Inactivity: &timeout})
	if err == nil && runner.Verdict != nil {
		err = Gone(fleet.Entry{Task: runner, Linked: true})
	}
	return runner, err
}

func ownVerdict(reason verdict.Reason, fact string) verdict.Verdict {
	return verdict.New(reason, verdict.FromCoordinator, time.Now(), fact)
}

// operate sends an operation on a claimed runner to its driver, again if the link breaks.
func (c *Coordinator) operate(ctx context.Context, runnerID string, request wire.Message) (answer link.Task, err error) {
	mayPass := func(err error) bool { return outOfReach(err) && c.life.Err() == nil }
	err = Pacing.Do(ctx, mayPass, func() (err error) {
		answer, err = c.operateOnce(ctx, runnerID, request)
		return err
	})
	return answer, err
}

func (c *Coordinator) operateOnce(ctx context.Context, runnerID string, request wire.Message) (link.Task, error) {
	driver, err := c.locate(ctx, runnerID, false)
	if err != nil {
		return link.Task{}, err
	}
	call, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	answer, err := linkserver.Call[link.Task](call, driver, request)
	switch code := wire.CodeOf(err); {
	case err == nil:
		c.update(func(f *fleet.Fleet) { f.TaskReported(driver.DriverID, answer) })
	case code == wire.Gone:
		err = c.WhyGone(ctx, runnerID)
	case code == "": // the driver gave no answer
		err = fmt.Errorf("%w: %w", fleet.ErrNodeUnreachable, err)
	}
	return answer, err
}
