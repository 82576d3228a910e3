package fleet

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"nereus/coordinator/internal/cause"
	"nereus/shared/link"
)

// Pool is an environment with its present counts.
type Pool struct {
	Definition
	// Target is PoolSize, or more while the pool follows demand.
	Target                        int
	Idle, Used, Starting, Waiting int
	// Uncounted is how many slots are on nodes that have not linked since the start. Their runners are in no count.
	Uncounted int
	// Problem is why the pool is not filling, or why its counts are too low.
	Problem string
}

// HasListed reports whether a complete list has come from Nomad. Until then there are no pools to show.
func (f *Fleet) HasListed() bool { return f.listed }

// Pool returns one environment.
func (f *Fleet) Pool(environment int) (Pool, bool) {
	p := f.pools[environment]
	if p == nil || p.definition == nil {
		return Pool{}, false
	}
	return Pool{
		Definition: *p.definition, Target: p.target(), Problem: f.problem(p), Uncounted: p.uncounted,
		Idle: p.count(idle), Used: p.count(used), Waiting: p.waiting.Len(),
		Starting: p.count(starting) + p.count(pending) + p.count(blocked) + len(p.dispatching),
	}, true
}

// Pools returns every environment, in order of id.
func (f *Fleet) Pools() []Pool {
	var pools []Pool
	for _, id := range slices.Sorted(maps.Keys(f.pools)) {
		if p, ok := f.Pool(id); ok {
			pools = append(pools, p)
		}
	}
	return pools
}

func (f *Fleet) problem(p *pool) string {
	switch {
	case p.definition.Halted != "":
		return p.definition.Halted
	case f.putOffDrivers > 0 && len(p.slots) > 0:
		return f.LinkProblem()
	case p.trouble.dispatch != nil:
		return "no slot can be dispatched: " + p.trouble.dispatch.Error()
	case p.trouble.failure != "":
		return p.trouble.failure
	case p.count(blocked) > 0:
		return "Nomad cannot place a runner: " + slotOf(p.members[blocked].Front()).unplaced
	case p.trouble.unplaced != "":
		return p.trouble.unplaced
	case p.uncounted > 0:
		return uncountedFact(p.uncounted)
	case p.count(standby) > 0:
		if t := slotOf(p.members[standby].Front()).occupant; t != nil && t.driver.report.ClaimProblem != "" {
			return fmt.Sprintf("node %s refuses claims: %s", t.NodeName, t.driver.report.ClaimProblem)
		}
	}
	return ""
}

// Runner is a runner or a plain task, with the verdict merged from all that is known.
type Runner struct {
	link.Task
	DriverID string
	// Linked says that its driver can be asked.
	Linked bool
	// Purged is its allocation as last seen, once its slot is gone, unless Nereus itself ended it.
	Purged *cause.Allocation
}

func (f *Fleet) view(t *task) Runner {
	view := Runner{Task: f.merged(t), Linked: t.linked(), Purged: t.purged}
	if t.driver != nil {
		view.DriverID = t.driver.id
	}
	return view
}

// Task returns a runner or plain task that the fleet holds, live or ended.
func (f *Fleet) Task(id string) (Runner, bool) {
	t := f.tasks[id]
	if t == nil || f.placementOf(t.Task, t.driver) == contradicted {
		return Runner{}, false
	}
	return f.view(t), true
}

// Merge returns a record that a driver has just given, as users see it. It returns false if the task is not that
// driver's, or if it lives and was never reported.
func (f *Fleet) Merge(driverID string, record link.Task) (Runner, bool) {
	held, known := f.Task(record.ID)
	if !known {
		ended := record.State == link.Ended && record.Verdict != nil && f.placementOf(record, f.drivers[driverID]) != contradicted
		return Runner{Task: record, DriverID: driverID, Linked: true}, ended
	}
	if held.DriverID != driverID {
		return Runner{}, false
	}
	f.TaskReported(driverID, record)
	view := f.view(f.tasks[record.ID])
	if view.Revision == record.Revision {
		view.Lease = record.Lease // its last activity changes without a report
	}
	return view, true
}

// Tasks returns the runners and plain tasks that keep accepts, in no order.
func (f *Fleet) Tasks(keep func(Runner) bool) []Runner {
	var kept []Runner
	for id := range f.tasks {
		if view, ok := f.Task(id); ok && keep(view) {
			kept = append(kept, view)
		}
	}
	return kept
}

// Occupants returns the live runners of an environment.
func (f *Fleet) Occupants(environment int) []Runner {
	var live []Runner
	if p := f.pools[environment]; p != nil {
		for _, s := range p.slots {
			if s.occupant != nil {
				live = append(live, f.view(s.occupant))
			}
		}
	}
	return live
}

// Uncertainty returns why a runner that the fleet does not hold might still exist, or nil if none can.
func (f *Fleet) Uncertainty() error {
	switch {
	case !f.listed:
		return fmt.Errorf("%w, so it is not known which nodes hold runners", ErrNomadUnreachable)
	case f.awaySlots > 0:
		return f.withLinkProblem(fmt.Errorf("%w, and may hold the runner", ErrNodeUnreachable))
	default:
		return nil
	}
}

// Incomplete returns why counts and lists may lack live runners, or nil if they cannot.
func (f *Fleet) Incomplete() error {
	switch {
	case !f.listed:
		return fmt.Errorf("%w, so it is not known which nodes hold runners", ErrNomadUnreachable)
	case f.uncountedSlots > 0:
		return f.withLinkProblem(fmt.Errorf("%w: %s", ErrNodeUnreachable, uncountedFact(f.uncountedSlots)))
	default:
		return nil
	}
}

func uncountedFact(slots int) string {
	return fmt.Sprintf("slots on nodes that have not linked since the coordinator started are not counted (%d)", slots)
}

// Node is a Nomad client, a driver, or as is normal both.
type Node struct {
	// ID, Name, Status and Eligibility are Nomad's.
	ID, Name, Status, Eligibility string
	Draining                      bool
	// HasDriver, Healthy and Health are the driver's fingerprint in Nomad.
	HasDriver, Healthy bool
	Health             string

	DriverID string
	Release  string
	Linked   bool
	// Since is when Linked last changed, and Lost says that the grace has run out since.
	Since  time.Time
	Lost   bool
	Report link.Node

	Idle, Used int
}

// Nodes returns every node, in order of name.
func (f *Fleet) Nodes() []Node {
	var nodes []Node
	shown := map[string]bool{}
	for _, n := range f.nodes {
		fingerprint := n.Drivers.Nereus
		view := Node{
			ID: n.ID, Name: n.Name, Status: n.Status, Eligibility: n.SchedulingEligibility, Draining: n.Draining(),
			HasDriver: fingerprint.Detected, Healthy: fingerprint.Healthy, Health: fingerprint.HealthDescription,
		}
		if d := f.drivers[n.driverID]; d != nil {
			view, shown[d.id] = d.describe(view), true
		}
		nodes = append(nodes, view)
	}
	for _, d := range f.drivers {
		if d.linked && !shown[d.id] {
			nodes = append(nodes, d.describe(Node{Name: d.report.Hostname}))
		}
	}
	slices.SortFunc(nodes, func(a, b Node) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID)) })
	return nodes
}

func (d *driver) describe(n Node) Node {
	n.DriverID, n.Release, n.Linked, n.Since, n.Lost, n.Report = d.id, d.peer.Release, d.linked, d.since, d.expired, d.report
	for _, t := range d.tasks {
		n.Idle += count(t.State == link.Idle && !t.ended())
		n.Used += count(t.State == link.Claimed && !t.ended())
	}
	return n
}
