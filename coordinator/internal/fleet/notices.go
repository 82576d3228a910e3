package fleet

import (
	"fmt"
	"time"

	"nereus/shared/link"
)

const (
	// noticeGap is the least time between two notices; the changes within it go as one.
	noticeGap = 10 * time.Millisecond
	// A notice may be lost, and its sender may die. So it is repeated while it says anything, and counts only so long.
	noticeRepeat, noticeLife = 500 * time.Millisecond, 3 * time.Second
	// couriersPerPeer is how many drivers carry a notice to each peer, since one may hang.
	couriersPerPeer = 2
	// maxStrangers bounds the senders that Nomad does not show, such as a coordinator that is cut off from it. Any node
	// can make one up.
	maxStrangers = 16
)

// Notices shares demand with the other coordinators, by way of a few drivers.
type Notices struct {
	*loop
	nomad   *Picture
	runners *Directory

	// own has the pools of which there is something to say.
	own map[int]sharedDemand
	// changed says that the others have yet to hear of own as it is, and newTerm that they have yet to hear of the term.
	changed, newTerm bool
	sent             uint64
	sentAt           time.Time

	heard map[string]*notice // by instance
}

func newNotices(l *loop, nomad *Picture, runners *Directory) *Notices {
	return &Notices{loop: l, nomad: nomad, runners: runners, own: map[int]sharedDemand{}, heard: map[string]*notice{}}
}

// sharedDemand is a link.Demand by this coordinator's clock.
type sharedDemand struct {
	waiting, growth int
	lastDeadline    time.Time
	problem         string
}

type notice struct {
	number uint64
	at     time.Time
	demand map[int]sharedDemand
}

// hasCompany reports whether other coordinators are known to use the pools.
func (n *Notices) hasCompany() bool { return n.runners.hasPeers() || len(n.heard) > 0 }

// takeNotice believes no more than a node could do no harm with. Refills bounds what is started for it.
func (n *Notices) takeNotice(from link.Notice) {
	last := n.heard[from.Coordinator]
	crowded := last == nil && len(n.heard) >= maxStrangers && !n.runners.isPeer(from.Coordinator)
	if crowded || from.Coordinator == n.settings.Instance || last != nil && from.Number <= last.number {
		return
	}
	n.forgetNotice(from.Coordinator)
	next := &notice{number: from.Number, at: n.now, demand: map[int]sharedDemand{}}
	for _, d := range from.Demand {
		if n.nomad.definition(d.Environment) != nil {
			next.demand[d.Environment] = sharedDemand{
				waiting: min(max(d.Waiting, 0), maxWaiting), growth: d.Growth, lastDeadline: n.now.Add(d.Patience), problem: shorten(d.Problem),
			}
			n.agenda.add(poolSubject(d.Environment))
		}
	}
	n.heard[from.Coordinator] = next
	n.agenda.add(noticeSubject)
}

func shorten(problem string) string { return fmt.Sprintf("%.500s", problem) }

func (n *Notices) forgetNotice(instance string) {
	if last := n.heard[instance]; last != nil {
		for _, environment := range sortedKeys(last.demand) {
			n.agenda.add(poolSubject(environment))
		}
		delete(n.heard, instance)
	}
}

// demandOf returns what one other coordinator asks of a pool.
func (n *Notices) demandOf(instance string, environment int) sharedDemand {
	if last := n.heard[instance]; last != nil {
		return last.demand[environment]
	}
	return sharedDemand{}
}

// demandOfOthers adds up their waiting claims. Each grows a pool from the size that all have given it, so the largest
// growth counts.
func (n *Notices) demandOfOthers(environment int) (all sharedDemand) {
	for _, last := range n.heard {
		d := last.demand[environment]
		all.waiting, all.growth = all.waiting+d.waiting, max(all.growth, d.growth)
		all.lastDeadline = latest(all.lastDeadline, d.lastDeadline)
	}
	return all
}

// countServed takes a claim off another's waiting ones. The driver's report of the grant may come before that
// coordinator's next notice, and a second runner would be started for the claim.
func (n *Notices) countServed(instance string, environment int) {
	if d := n.demandOf(instance, environment); d.waiting > 0 {
		d.waiting--
		n.heard[instance].demand[environment] = d
	}
}

func (n *Notices) shareDemand(environment int, claims demand, growth int) {
	n.share(environment, sharedDemand{claims.waiting, growth, claims.lastDeadline, n.own[environment].problem})
}

func (n *Notices) shareProblem(environment int, problem string) {
	next := n.own[environment]
	next.problem = problem
	n.share(environment, next)
}

func (n *Notices) share(environment int, next sharedDemand) {
	if next.waiting == 0 {
		next.lastDeadline = time.Time{}
	}
	if n.own[environment] == next {
		return
	}
	if n.own[environment] = next; next == (sharedDemand{}) {
		delete(n.own, environment)
	}
	n.noticeSoon()
}

func (n *Notices) noticeSoon() {
	n.changed = true
	n.agenda.add(noticeSubject)
}

// termChanged announces a new leader, since its predecessor may be cut off from Nomad.
func (n *Notices) termChanged() {
	n.newTerm = n.lead.locked()
	n.agenda.add(noticeSubject)
}

func (n *Notices) reviewNotices() {
	for _, instance := range sortedKeys(n.heard) {
		if n.due(noticeSubject, n.heard[instance].at.Add(noticeLife)) {
			n.forgetNotice(instance)
		}
	}
	// One that does not lead may have a leader of which it has not heard.
	hasListeners := n.hasCompany() || !n.leads()
	switch {
	case n.newTerm, hasListeners && n.changed && n.due(noticeSubject, n.sentAt.Add(noticeGap)):
		n.notify()
	case hasListeners && len(n.own) > 0 && n.due(noticeSubject, n.sentAt.Add(noticeRepeat)):
		n.notify()
	}
}

func (n *Notices) notify() {
	couriers := n.couriers()
	if len(couriers) == 0 {
		return // the next link has it reviewed again
	}
	n.sent, n.sentAt, n.changed, n.newTerm = n.sent+1, n.now, false, false
	told := link.Notice{Coordinator: n.settings.Instance, Number: n.sent, Term: n.lead.term}
	for _, environment := range sortedKeys(n.own) {
		d := n.own[environment]
		told.Demand = append(told.Demand, link.Demand{
			Environment: environment, Waiting: d.waiting, Patience: latest(d.lastDeadline, n.now).Sub(n.now), Growth: d.growth, Problem: shorten(d.problem),
		})
	}
	n.emit(Notify{couriers, told})
	n.agenda.add(noticeSubject) // to set the time of its repetition
}

// couriers returns drivers that reach each peer, and some for the coordinators that are not known. As a rule they are the same.
func (n *Notices) couriers() []string {
	chosen := map[string]bool{}
	choose := func(ids []string) {
		found := 0
		for _, id := range ids {
			if host := n.runners.drivers[id]; found < couriersPerPeer && host != nil && host.linked && host.servesSeveral() {
				chosen[id], found = true, found+1
			}
		}
	}
	choose(sortedKeys(n.runners.drivers))
	for _, peer := range n.runners.peers {
		choose(peer.Drivers)
	}
	return sortedKeys(chosen)
}
