// Package uplink is the driver's end of the link: it keeps dialling the coordinator, sends the roster's reports and
// serves the operations of package link.
package uplink

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"nereus/driver/internal/config"
	"nereus/driver/internal/roster"
	"nereus/shared/link"
	"nereus/shared/retry"
	"nereus/shared/wire"
)

// The pause between attempts. The longest bounds how soon a restarted coordinator has heard from all its nodes.
const firstPause, longestPause = 20 * time.Millisecond, time.Second

// reportsPerWrite bounds the reports that share a write.
const reportsPerWrite = 64

// State is the condition of the link.
type State struct {
	Up    bool
	Since time.Time
	// Problem is why it is down, once there is a cause.
	Problem string
	// Welcome and Version are from the latest link, and zero before the first.
	Welcome link.Welcome
	Version int
}

// Client keeps one link.
type Client struct {
	coordinator config.Coordinator
	self        link.Identity
	roster      *roster.Roster
	node        Node
	log         hclog.Logger

	mu    sync.Mutex
	state State
}

// New returns a client, which does nothing before Run.
func New(coordinator config.Coordinator, self link.Identity, tasks *roster.Roster, node Node, log hclog.Logger) *Client {
	return &Client{coordinator: coordinator, self: self, roster: tasks, node: node, log: log, state: State{Since: time.Now()}}
}

// State returns the present state.
func (c *Client) State() State {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.state
}

// Run keeps the link up until ctx ends.
func (c *Client) Run(ctx context.Context) {
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		session, welcome, err := c.connect(ctx)
		if err == nil {
			began := time.Now()
			err = c.serve(ctx, session, welcome)
			if time.Since(began) > longestPause { // a link that is dropped at once must not be dialled in a hot loop
				pause = firstPause
			}
		}
		if ctx.Err() != nil {
			return
		}
		c.setDown(err)
		// The random part keeps all nodes from dialling a restarted coordinator at the same moment.
		if retry.Wait(ctx, pause/2+rand.N(pause/2)) != nil {
			return
		}
	}
}

func (c *Client) setUp(welcome link.Welcome, version int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.state = State{Up: true, Since: time.Now(), Welcome: welcome, Version: version}
	c.log.Info("linked to the coordinator", "address", c.coordinator.Address)
}

func (c *Client) setDown(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.state.Up {
		c.state.Up, c.state.Since = false, time.Now()
	}
	if problem := withoutLocalAddress(err); problem != c.state.Problem {
		c.state.Problem = problem
		c.log.Warn("not linked to the coordinator; trying again", "address", c.coordinator.Address, "error", problem)
	}
}

// serve returns once the link has ended.
func (c *Client) serve(ctx context.Context, session *link.Session, welcome link.Welcome) error {
	defer context.AfterFunc(ctx, session.Close)()
	c.setUp(welcome, session.Version)
	c.node.Linked()
	var accepting sync.WaitGroup
	accepting.Go(func() {
		for {
			stream, err := session.Accept()
			if err != nil {
				return
			}
			go c.serveStream(ctx, stream) // ends with its stream, and so with the link
		}
	})
	defer accepting.Wait()
	defer session.Close()
	defer c.roster.Unsubscribe()
	return sendReports(session, c.roster.Subscribe(welcome.Resume))
}

func sendReports(session *link.Session, feed *roster.Feed) error {
	out := reporter{conn: session.Reports, version: session.Version}
	for i, report := range feed.Snapshot {
		if err := out.send(report, i < len(feed.Snapshot)-1); err != nil {
			return err
		}
	}
	feed.Snapshot = nil
	for {
		select {
		case <-session.Done():
			return errors.New("the link was closed, or fell silent")
		case report, open := <-feed.Changes:
			if !open {
				return errors.New("the coordinator does not keep up with the reports")
			}
			if err := out.send(report, len(feed.Changes) > 0); err != nil {
				return err
			}
		}
	}
}

// reporter numbers reports, and lets those that are ready together share a write.
type reporter struct {
	conn    *wire.Conn
	version int
	number  uint64
}

func (r *reporter) send(report link.Report, more bool) error {
	if report.Slot != nil && r.version < link.SlotsVersion {
		if more {
			return nil
		}
		return r.conn.Flush()
	}
	r.number++
	report.Number = r.number
	if more && r.number%reportsPerWrite != 0 {
		return r.conn.Queue(report)
	}
	return r.conn.Send(report)
}
