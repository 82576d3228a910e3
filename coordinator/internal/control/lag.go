package control

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"nereus/coordinator/internal/fleet"
	"nereus/coordinator/internal/linkserver"
	"nereus/coordinator/internal/nomad"
	"nereus/shared/link"
)

// A client may get an answer from one coordinator, and turn to another before the driver's report has come there. Or it
// never comes, because that one lacks the node's link. This file keeps such a coordinator from answering with what it has.

// lagAfter is how long a link that another coordinator has may be missing before requests stop waiting for it, and the
// readers of events are told. It lets a driver restart.
const lagAfter = 5 * time.Second

// ErrAskAnother comes with a fleet.ErrNodeUnreachable that is not worth waiting out.
var ErrAskAnother = errors.New("try another coordinator")

// unlessLagging makes a wait for a node fail at once on a coordinator that has lacked a link for some time. Behind a load
// balancer its clients would otherwise pile up, though their retry would be served.
func unlessLagging(try func(*fleet.Fleet) error) func(*fleet.Fleet) error {
	return func(f *fleet.Fleet) error {
		err := try(f)
		if errors.Is(err, fleet.ErrNodeUnreachable) && f.LacksALinkFor(lagAfter) {
			return fmt.Errorf("%w; %w", err, ErrAskAnother)
		}
		return err
	}
}

// hasCompany reports whether another coordinator serves clients. Without Nomad's locks the two sides of a handover
// are not each other's peers, though both serve until the old one exits. It needs mu.
func (c *Coordinator) hasCompany() bool {
	self := c.standing.self
	for _, member := range c.standing.Roster.Members {
		if member.Instance == self.Predecessor || member.Stage == nomad.Replaced {
			return true
		}
	}
	return !c.fleet.Alone() || !self.Stage.MayLead()
}

func (c *Coordinator) alone() (alone bool) {
	c.view(func(*fleet.Fleet) { alone = !c.hasCompany() })
	return alone
}

// knownBetterElsewhere fails for a runner whose driver only other coordinators can ask.
func knownBetterElsewhere(f *fleet.Fleet, runner fleet.Entry) error {
	if !runner.Linked && f.PeerReaches(runner.DriverID) {
		return unlinkedError(runner.Task)
	}
	return nil
}

// isPeersClaim reports whether a report tells of a claim that another coordinator has just granted. A request for that runner
// may be waiting for a node that does not have it.
func (c *Coordinator) isPeersClaim(report link.Report) bool {
	task := report.Task
	return task != nil && task.Lease != nil && !task.Lease.Confirmed && task.Lease.Coordinator != c.instance
}

// aheadOfReports reports whether a driver has described a claim or a living task that the fleet has yet to hear of.
func (c *Coordinator) aheadOfReports(description linkserver.Description) (ahead bool) {
	task := description.Task
	c.view(func(f *fleet.Fleet) {
		held, known := f.Task(task.ID)
		ahead = known && held.Lease == nil && task.Lease != nil || !known && task.Verdict == nil
	})
	return ahead
}

// awaitReports returns once the fleet has heard of all that other coordinators have done on the nodes so far.
func (c *Coordinator) awaitReports(ctx context.Context) error {
	if c.alone() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, describeTimeout)
	defer cancel()
	err := c.await(ctx, unlessLagging(func(f *fleet.Fleet) error {
		if f.LacksALinkFor(0) {
			return fmt.Errorf("%w of this coordinator, though not of another", fleet.ErrNodeUnreachable)
		}
		return nil
	}))
	if err != nil {
		return err
	}
	var group errgroup.Group
	group.SetLimit(fanOut)
	for _, driver := range c.allLinks() {
		group.Go(func() error { return driver.CatchUp(ctx) })
	}
	if err := group.Wait(); err != nil {
		return fmt.Errorf("%w: %w", fleet.ErrNodeUnreachable, err)
	}
	return nil
}
