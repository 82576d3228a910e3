// Package control runs the fleet: it feeds it from Nomad and the links, carries out its actions, and offers the result
// to the API. Its errors wrap those of package fleet, or are a *GoneError.
package control

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"nereus/coordinator/internal/election"
	"nereus/coordinator/internal/fleet"
	"nereus/coordinator/internal/linkserver"
	"nereus/coordinator/internal/nomad"
	"nereus/shared/link"
	"nereus/shared/version"
)

// Options configure a coordinator.
type Options struct {
	Nomad      *nomad.Client
	LinkSecret string
	Log        hclog.Logger
	// Address is that of the API, by which people tell coordinators apart.
	Address string
	// Predecessor is the instance that has started this one in a handover. See TakeLead.
	Predecessor string

	ClaimWait        time.Duration
	NodeGrace        time.Duration
	ListInterval     time.Duration
	PlacementTimeout time.Duration
	Retention        time.Duration
	ShrinkAfter      time.Duration
	// PullOnPut has nodes pull an environment's image again when it is put.
	PullOnPut bool

	// These serve metrics. They may be nil, must be quick, and must not call the coordinator. Of several coordinators, only
	// one calls the last three. OnEnd is for claimed runners. OnClaim is only for environments that exist, since a client can
	// name any number, and each would add series.
	OnClaim func(claim fleet.Claim, waited time.Duration, err error)
	OnEvent func(Event)
	OnStart func(runner link.Task)
	OnEnd   func(runner link.Task, executions int)
}

// Coordinator is safe for concurrent use.
type Coordinator struct {
	options  Options
	log      hclog.Logger
	instance string
	started  time.Time
	server   *linkserver.Server

	feed           *Feed
	keys           link.Keys
	nomadStatus    nomadStatus
	unknownRunners unknownRunners

	// life ends with Run, and with it all work.
	life    context.Context
	stop    context.CancelFunc
	workers sync.WaitGroup
	relist  chan struct{}
	spooled chan struct{}
	// firstList is closed once the first attempt to list has ended, well or badly, or has taken too long.
	firstList chan struct{}
	// writing serialises this coordinator's changes to environments.
	writing sync.Mutex
	// election belongs to whoever has put a token into roundTurn.
	election            *election.Election
	roundTurn, roundDue chan struct{}
	// refuse ends Run with an error.
	refuse context.CancelCauseFunc
	// announcing is described at Announcing.
	announcing     context.Context
	stopAnnouncing context.CancelFunc

	// mu guards all below. Every claim needs it, so nothing logs or waits while holding it. Take it with update or view.
	mu       sync.RWMutex
	fleet    *fleet.Fleet
	alarm    *time.Timer
	alarmAt  time.Time
	links    map[string]*linkserver.Link  // by driver id
	answers  map[string]chan fleet.Answer // by claim id
	puts     map[int]nomad.ImagePut       // by environment
	standing standing
	// news is closed and replaced when something happens that a waiting request may need.
	news chan struct{}
}

// New returns a coordinator that does nothing until Run.
func New(options Options) *Coordinator {
	c := &Coordinator{
		options: options, log: options.Log, instance: strings.ToLower(rand.Text()[:12]), started: time.Now(),
		relist: make(chan struct{}, 1), spooled: make(chan struct{}, 1), firstList: make(chan struct{}), news: make(chan struct{}),
		links: map[string]*linkserver.Link{}, answers: map[string]chan fleet.Answer{}, puts: map[int]nomad.ImagePut{},
		election: election.New(options.Nomad, options.Log), roundTurn: make(chan struct{}, 1), roundDue: make(chan struct{}, 1),
	}
	host, _ := os.Hostname() // it does not fail on Linux
	c.standing.self = nomad.Presence{
		Instance: c.instance, Release: version.Number, Started: c.started, Host: host, Address: options.Address, Predecessor: options.Predecessor,
	}
	if options.Predecessor == "" {
		c.standing.self.Stage = nomad.Serving
	}
	c.life, c.stop = context.WithCancel(context.Background())
	c.announcing, c.stopAnnouncing = context.WithCancel(context.Background())
	c.feed = newFeed(c.started, c.alone)
	c.server = &linkserver.Server{
		Secret: options.LinkSecret, Log: c.log.Named("link"),
		Welcome: link.Welcome{Coordinator: c.instance, Grace: options.NodeGrace},
		Linked:  c.linked, Reported: c.reported, Unlinked: c.unlinked, Resume: c.resume,
	}
	c.fleet = fleet.New(fleet.Settings{
		Instance: c.instance, Secret: options.LinkSecret, ClaimWait: options.ClaimWait, NodeGrace: options.NodeGrace,
		PlacementTimeout: options.PlacementTimeout, Retention: options.Retention, ShrinkAfter: options.ShrinkAfter,
	}, c.started)
	c.alarm = time.AfterFunc(time.Hour, func() { c.update(func(*fleet.Fleet) { c.alarmAt = time.Time{} }) })
	return c
}

// Instance names this run of the coordinator.
func (c *Coordinator) Instance() string { return c.instance }

// Nomad returns the edge to Nomad.
func (c *Coordinator) Nomad() *nomad.Client { return c.options.Nomad }

// Events returns the feed of verdicts.
func (c *Coordinator) Events() *Feed { return c.feed }

// Run watches Nomad and serves the drivers' links until the context ends. If the coordinator cannot run beside one that
// it finds, the error is election.ErrNotAlone.
func (c *Coordinator) Run(ctx context.Context, links net.Listener) error {
	ctx, refuse := context.WithCancelCause(ctx)
	defer refuse(nil)
	c.update(func(*fleet.Fleet) { c.refuse, c.standing.self.LinkAddress = refuse, links.Addr().String() })
	for _, work := range []func(){c.watchEvents, c.keepListing, c.takePart, c.logEndings, c.warnWithoutLinks, c.keepImages} {
		c.workers.Go(work)
	}
	// Work stops before the links close, so that their closing is not taken for news.
	serving, closeLinks := context.WithCancel(context.WithoutCancel(ctx))
	halt := func() {
		c.update(func(*fleet.Fleet) { c.stop(); c.alarm.Stop() })
		closeLinks()
	}
	defer context.AfterFunc(ctx, halt)()
	err := c.server.Serve(serving, links)
	halt()
	c.workers.Wait()
	if cause := context.Cause(ctx); errors.Is(cause, election.ErrNotAlone) {
		return cause
	}
	return err
}
