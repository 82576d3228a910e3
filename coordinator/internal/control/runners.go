package control

import (
	"context"
	"errors"
	"fmt"
	"time"

	"nereus/coordinator/internal/crashpoint"
	"nereus/coordinator/internal/fleet"
	"nereus/coordinator/internal/linkserver"
	"nereus/shared/link"
	"nereus/shared/verdict"
	"nereus/shared/wire"
)

const (
	// minPatience covers the restart of a driver, even where claims are set not to wait.
	minPatience = 5 * time.Second
	// brokenLinkPause lets a link that has just broken be noticed, before the next try.
	brokenLinkPause = 20 * time.Millisecond
)

// Patience is how long a request waits for a node that is not linked.
func (c *Coordinator) Patience() time.Duration {
	return min(max(c.options.ClaimWait, minPatience), 3*minPatience)
}

// locate returns the link to a claimed runner. With evenEnded it also returns that of one which has ended on a linked
// node, because the driver may know more of its executions.
func (c *Coordinator) locate(ctx context.Context, id string, patience time.Duration, evenEnded bool) (*linkserver.Link, error) {
	select {
	case <-c.firstList: // it names the runners that were given up as lost
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	var driver *linkserver.Link
	err := c.await(ctx, patience, func(f *fleet.Fleet) error {
		runner, known := f.Task(id)
		switch {
		case !known:
			return f.Uncertainty()
		case runner.Verdict != nil && (!evenEnded || !runner.Linked || runner.Verdict.Reason == verdict.NodeLost):
			return &GoneError{id, runner.Verdict}
		case runner.Lease == nil:
			return &GoneError{id, runner.Verdict}
		case !runner.Linked:
			return unreachable(runner)
		}
		driver = c.links[runner.DriverID]
		return nil
	})
	if err == nil && driver == nil {
		err = c.WhyGone(ctx, id)
	}
	return driver, err
}

// Open returns a connection for one operation in a claimed runner. It waits briefly for a node that is not linked.
func (c *Coordinator) Open(ctx context.Context, runnerID string) (*wire.Conn, error) {
	return c.route(ctx, runnerID, c.Patience(), false)
}

// Resume is Open for a program that has started: it waits through the node's grace, and reaches the driver's record of
// the program even if the runner has ended.
func (c *Coordinator) Resume(ctx context.Context, runnerID string) (*wire.Conn, error) {
	return c.route(ctx, runnerID, c.options.NodeGrace+c.Patience(), true)
}

func (c *Coordinator) route(ctx context.Context, runnerID string, patience time.Duration, evenEnded bool) (*wire.Conn, error) {
	for {
		driver, err := c.locate(ctx, runnerID, patience, evenEnded)
		if err != nil {
			return nil, err
		}
		conn, err := driver.Route(runnerID)
		if err == nil {
			return conn, nil
		}
		if !c.pause(brokenLinkPause) || ctx.Err() != nil {
			return nil, fmt.Errorf("%w: %w", fleet.ErrNodeUnreachable, err)
		}
	}
}

// WhyGone explains a driver's answer Gone. It returns a *GoneError.
func (c *Coordinator) WhyGone(ctx context.Context, runnerID string) error {
	record, _, _ := c.find(ctx, runnerID, false)
	return &GoneError{runnerID, record.Verdict}
}

// Release ends a claimed runner.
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

// SetInactivity changes and restarts a claimed runner's inactivity timeout.
func (c *Coordinator) SetInactivity(ctx context.Context, runnerID string, timeout time.Duration) (link.Task, error) {
	runner, err := c.operate(ctx, runnerID, link.Amend{RunnerID: runnerID, Inactivity: &timeout})
	if err == nil && runner.Verdict != nil {
		err = &GoneError{runnerID, runner.Verdict}
	}
	return runner, err
}

func ownVerdict(reason verdict.Reason, fact string) verdict.Verdict {
	return verdict.New(reason, verdict.FromCoordinator, time.Now(), fact)
}

// operate sends an operation on a claimed runner to its driver, again if the link breaks.
func (c *Coordinator) operate(ctx context.Context, runnerID string, request wire.Message) (link.Task, error) {
	for deadline := time.Now().Add(c.Patience()); ; {
		driver, err := c.locate(ctx, runnerID, c.Patience(), false)
		if err != nil {
			return link.Task{}, err
		}
		call, cancel := context.WithTimeout(ctx, askTimeout)
		answer, err := linkserver.Call[link.Task](call, driver, request)
		cancel()
		switch code := wire.CodeOf(err); {
		case err == nil:
			c.update(func(f *fleet.Fleet) { f.TaskReported(driver.DriverID, answer) })
			return answer, nil
		case code == wire.Gone:
			return answer, c.WhyGone(ctx, runnerID)
		case code != "":
			return answer, err
		case ctx.Err() != nil || time.Now().After(deadline) || !c.pause(brokenLinkPause):
			return answer, fmt.Errorf("%w: %w", fleet.ErrNodeUnreachable, err)
		}
	}
}
