package control

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"nereus/coordinator/internal/fleet"
	"nereus/coordinator/internal/nomad"
	"nereus/shared/retry"
)

const (
	// startWindow is how long after the start views wait for the first list and for the drivers, which redial every second.
	startWindow = 5 * time.Second
	// linkWarningInterval repeats the warning that no driver has linked.
	linkWarningInterval = time.Minute
)

// NomadStatus says how well the coordinator knows Nomad's state.
type NomadStatus struct {
	// LastList is when the last complete list began.
	LastList time.Time
	// Problem is why the latest list failed, and StreamProblem why there is no event stream.
	Problem, StreamProblem string
	Oversubscription       bool
}

// nomadStatus is a NomadStatus that is safe for concurrent use.
type nomadStatus struct {
	mu     sync.Mutex
	status NomadStatus
}

func (n *nomadStatus) get() NomadStatus { return n.change(func(*NomadStatus) {}) }

// change returns the status as it was before.
func (n *nomadStatus) change(change func(*NomadStatus)) (before NomadStatus) {
	n.mu.Lock()
	defer n.mu.Unlock()
	before = n.status
	change(&n.status)
	return before
}

// LeadStatus says which coordinators there are, and which one leads. While Nomad is away, the others are as last known.
type LeadStatus struct {
	// Leads says that this coordinator does. Leader is the instance of any that does.
	Leads  bool
	Leader string
	// Alone is why no other coordinator can run beside this one, and Problem why it cannot take part in the election.
	Alone, Problem string
	Coordinators   []Presence // oldest first
}

// Presence is what a coordinator says of itself.
type Presence = nomad.Presence

// leadStatus needs mu.
func (c *Coordinator) leadStatus(f *fleet.Fleet) LeadStatus {
	s := &c.standing
	status := LeadStatus{Leads: s.leads(), Problem: s.problem, Coordinators: []nomad.Presence{c.presence(f)}}
	if status.Leads {
		status.Leader = c.instance
	}
	if s.Alone != nil {
		status.Alone = s.Alone.Error()
	}
	for _, peer := range s.Peers {
		status.Coordinators = append(status.Coordinators, peer.Presence)
		if peer.Instance == s.Roster.Lead.Instance && peer.Stage.MayLead() {
			status.Leader = peer.Instance
		}
	}
	slices.SortStableFunc(status.Coordinators, func(a, b nomad.Presence) int { return a.Started.Compare(b.Started) })
	return status
}

// Status is all that the coordinator can say of the cluster without asking anyone.
type Status struct {
	// Ready says that the environments have been read.
	Ready bool
	// Incomplete is why counts may be too low. LinkProblem says that no driver has linked since the start, although
	// Nomad sees some as healthy.
	Incomplete, LinkProblem string
	Nomad                   NomadStatus
	Lead                    LeadStatus
	Pools                   []fleet.Pool // in order of id
	Nodes                   []fleet.Node // in order of name
}

// Status never waits. Call AwaitStart first, unless the moments after a start are of interest.
func (c *Coordinator) Status() (status Status) {
	c.view(func(f *fleet.Fleet) {
		status = Status{Ready: f.HasListed(), LinkProblem: f.LinkProblem(), Lead: c.leadStatus(f), Pools: f.Pools()}
		if err := f.Incomplete(); err != nil {
			status.Incomplete = err.Error()
		}
	})
	status.Nomad, status.Nodes = c.nomadStatus.get(), scan(c, c.fleet.Nodes(), func(fleet.Node) bool { return true })
	slices.SortFunc(status.Nodes, func(a, b fleet.Node) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID)) })
	if refusal, refused := c.server.LastRefusal(); refused && status.LinkProblem != "" {
		status.LinkProblem += fmt.Sprintf("; a link from %s was refused: %s", refusal.From, refusal.Reason)
	}
	return status
}

// Ready reports whether the environments have been read, and the other coordinators looked for.
func (c *Coordinator) Ready() (ready bool) {
	c.view(func(*fleet.Fleet) { ready = c.standing.tookPart })
	return ready
}

// AwaitStart returns once the coordinator has heard from Nomad and from every node with slots, or has had the time to.
func (c *Coordinator) AwaitStart(ctx context.Context) {
	_ = c.awaitComplete(ctx) // views say themselves what is still missing
}

// awaitComplete is AwaitStart, and returns why live runners may still be missing from the fleet.
func (c *Coordinator) awaitComplete(ctx context.Context) error {
	ctx, cancel := context.WithDeadline(ctx, c.started.Add(startWindow))
	defer cancel()
	return c.await(ctx, func(f *fleet.Fleet) error {
		if err := f.Incomplete(); err != nil || c.standing.tookPart {
			return err
		}
		return fmt.Errorf("%w: the other coordinators have not been looked for yet", fleet.ErrNomadUnreachable)
	})
}

// awaitEnvironments is AwaitStart, and fails if the environments have not been read soon after that.
func (c *Coordinator) awaitEnvironments(ctx context.Context) error {
	c.AwaitStart(ctx)
	ctx, cancel := context.WithTimeout(ctx, firstListPatience)
	defer cancel()
	return c.await(ctx, func(f *fleet.Fleet) error {
		if f.HasListed() {
			return nil
		}
		return fmt.Errorf("%w: the environments have not been read yet: %s", fleet.ErrNomadUnreachable, c.nomadStatus.get().Problem)
	})
}

func (c *Coordinator) warnWithoutLinks() {
	for pause := startWindow; retry.Wait(c.life, pause) == nil; pause = linkWarningInterval {
		var problem string
		if c.view(func(f *fleet.Fleet) { problem = f.LinkProblem() }); problem != "" {
			c.log.Warn(problem)
		}
	}
}
