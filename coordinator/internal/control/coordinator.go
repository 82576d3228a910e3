// Package control runs the reconciler: it feeds the fleet from Nomad and the links, carries out its actions, and offers
// the result to the API. Its errors wrap those of package fleet, or are a *GoneError.
package control

import (
	"context"
	"crypto/rand"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"nereus/coordinator/internal/fleet"
	"nereus/coordinator/internal/linkserver"
	"nereus/coordinator/internal/nomad"
	"nereus/shared/link"
)

// Options configure a coordinator.
type Options struct {
	Nomad      *nomad.Client
	LinkSecret string
	Log        hclog.Logger

	ClaimWait        time.Duration
	NodeGrace        time.Duration
	ListInterval     time.Duration
	PlacementTimeout time.Duration
	Retention        time.Duration
	ShrinkAfter      time.Duration
	// PullOnPut has nodes pull an environment's image again when it is put.
	PullOnPut bool

	// OnClaim and OnEvent serve metrics. They may be nil, must be quick, and must not call the coordinator.
	OnClaim func(environment int, waited time.Duration, err error)
	OnEvent func(Event)
}

// Coordinator is safe for concurrent use.
type Coordinator struct {
	options  Options
	log      hclog.Logger
	instance string
	started  time.Time
	feed     *Feed
	server   *linkserver.Server

	// life ends with Run, and with it all work.
	life    context.Context
	stop    context.CancelFunc
	workers sync.WaitGroup
	relist  chan struct{}
	// firstList is closed once the first attempt to list has ended, well or badly.
	firstList chan struct{}
	// writing serialises changes to environments.
	writing sync.Mutex

	mu      sync.Mutex // guards all below
	fleet   *fleet.Fleet
	alarm   *time.Timer
	alarmAt time.Time
	links   map[string]*linkserver.Link // by driver id
	// linksMade counts the links since the start.
	linksMade int
	claims    map[string]chan fleet.Answer
	keys      map[string]chan struct{} // idempotency keys of claims under way
	// staleImages holds, by driver id, the images that were put while that driver was unlinked.
	staleImages map[string][]string
	// unknownRunners holds ids that every linked driver has denied knowing.
	unknownRunners map[string]bool
	nomad          NomadStatus
	// news is closed and replaced when something happens that a waiting request may need.
	news chan struct{}
}

// New returns a coordinator that does nothing until Run.
func New(options Options) *Coordinator {
	c := &Coordinator{
		options: options, log: options.Log, instance: strings.ToLower(rand.Text()[:12]), started: time.Now(),
		relist: make(chan struct{}, 1), firstList: make(chan struct{}), news: make(chan struct{}),
		links: map[string]*linkserver.Link{}, claims: map[string]chan fleet.Answer{},
		keys: map[string]chan struct{}{}, staleImages: map[string][]string{}, unknownRunners: map[string]bool{},
	}
	c.life, c.stop = context.WithCancel(context.Background())
	c.feed = newFeed(c.instance)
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

// Run watches Nomad and serves the drivers' links until the context ends.
func (c *Coordinator) Run(ctx context.Context, links net.Listener) error {
	c.workers.Go(c.watchEvents)
	c.workers.Go(c.keepListing)
	c.workers.Go(c.warnWithoutLinks)
	// Work stops before the links close, so that their closing is not taken for news.
	serving, closeLinks := context.WithCancel(context.WithoutCancel(ctx))
	halt := func() {
		c.read(func(*fleet.Fleet) { c.stop(); c.alarm.Stop() })
		closeLinks()
	}
	defer context.AfterFunc(ctx, halt)()
	err := c.server.Serve(serving, links)
	halt()
	c.workers.Wait()
	return err
}

// update changes the fleet and starts what follows from that.
func (c *Coordinator) update(change func(*fleet.Fleet)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.fleet.Advance(time.Now())
	change(c.fleet)
	if c.life.Err() != nil {
		return
	}
	for _, action := range c.fleet.Step() {
		c.start(action)
	}
	if next := c.fleet.NextStep(); !next.IsZero() && (c.alarmAt.IsZero() || next.Before(c.alarmAt)) {
		c.alarmAt = next
		c.alarm.Reset(time.Until(next))
	}
}

func (c *Coordinator) read(look func(*fleet.Fleet)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	look(c.fleet)
}

func (c *Coordinator) mark() (mark fleet.Mark) {
	c.read(func(f *fleet.Fleet) { mark = f.Mark() })
	return mark
}

// spreadNews wakes waiting requests. The caller holds mu, so they see the step that follows too.
func (c *Coordinator) spreadNews() {
	close(c.news)
	c.news = make(chan struct{})
}

// await calls try until it returns an error that waiting cannot mend, or none. After patience, which may be 0 for no
// limit, it returns the error of one last try.
func (c *Coordinator) await(ctx context.Context, patience time.Duration, try func(*fleet.Fleet) error) error {
	var timeout <-chan time.Time
	for last := false; ; {
		var err error
		var news chan struct{}
		c.read(func(f *fleet.Fleet) { err, news = try(f), c.news })
		if last || !uncertain(err) {
			return err
		}
		if timeout == nil && patience > 0 {
			timeout = time.After(patience)
		}
		select {
		case <-news:
		case <-timeout:
			last = true
		case <-c.life.Done():
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// pause returns false if the coordinator stops first.
func (c *Coordinator) pause(length time.Duration) bool {
	select {
	case <-time.After(length):
		return true
	case <-c.life.Done():
		return false
	}
}
