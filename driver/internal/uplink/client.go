// Package uplink is the driver's end of the links: it keeps dialling every coordinator, sends each the roster's reports
// and serves the operations of package link.
package uplink

import (
	"context"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"nereus/driver/internal/config"
	"nereus/driver/internal/roster"
	"nereus/shared/link"
)

// Client keeps one link to each coordinator.
type Client struct {
	settings config.Coordinator
	self     link.Identity
	roster   *roster.Roster
	node     Node
	log      hclog.Logger
	lookUp   func(ctx context.Context, host string) ([]string, error)

	keys    link.Keys
	workers sync.WaitGroup

	mu           sync.Mutex // guards all below, and what that points to
	names        []*name
	coordinators []*coordinator // in the order of their first links
	lastUnlinked time.Time      // when a link last ended, or the client was made
}

// New returns a client, which does nothing before Run.
func New(settings config.Coordinator, self link.Identity, tasks *roster.Roster, node Node, log hclog.Logger) *Client {
	c := &Client{
		settings: settings, self: self, roster: tasks, node: node, log: log,
		lookUp: net.DefaultResolver.LookupHost, lastUnlinked: time.Now(),
	}
	for _, address := range settings.AllAddresses() {
		c.names = append(c.names, &name{address: address})
	}
	return c
}

// Run keeps the links up until ctx ends.
func (c *Client) Run(ctx context.Context) {
	for _, n := range c.names {
		c.workers.Go(func() { c.keepResolving(ctx, n) })
	}
	c.workers.Wait()
}

// State is the condition of the links.
type State struct {
	// Up says that some coordinator is linked. Otherwise Since is when the last one was.
	Up    bool
	Since time.Time
	// Problem names the configured addresses that lead to no link, and while there is none at all, the causes.
	Problem string
}

// State returns the present state.
func (c *Client) State() State {
	c.mu.Lock()
	defer c.mu.Unlock()
	up := c.linkedVersion() > 0
	var problems []string
	for _, n := range c.names {
		causes := n.problems()
		if up && len(causes) > 0 { // a cause may change its words at each attempt, and each change is a write to Nomad
			causes = []string{n.address}
		}
		problems = append(problems, causes...)
	}
	return State{Up: up, Since: c.lastUnlinked, Problem: strings.Join(problems, "; ")}
}
