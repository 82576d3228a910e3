package fleet

import (
	"cmp"
	"container/list"
	"errors"
	"fmt"
	"strings"
	"time"

	"nereus/shared/link"
	"nereus/shared/verdict"
	"nereus/shared/wire"
)

const (
	// maxWaiting bounds the claims that wait for one pool.
	maxWaiting = 10_000
	// maxWaitFactor bounds, in claim waits, how long a claim stays in a queue that keeps moving.
	maxWaitFactor = 12
)

// Claim asks for a runner. It ends with one Answer.
type Claim struct {
	// ID is unique within the instance, and has no slash.
	ID          string
	Environment int
	Inactivity  time.Duration
	Labels      link.Labels
	// Key and Digest are hashes of the idempotency key and of the request.
	Key, Digest string
}

type claim struct {
	Claim
	arrived  time.Time
	attempts int
	// element is its place in the queue, and nil while a driver is being asked.
	element *list.Element
	// refusal is why the last driver that was asked did not grant it.
	refusal string
}

// Claim queues a claim.
func (f *Fleet) Claim(request Claim) {
	if p := f.pools[request.Environment]; p == nil && f.listed {
		f.emit(Answer{ClaimID: request.ID, Err: unknownEnvironment(request.Environment)})
		return
	}
	p := f.pool(request.Environment)
	if p.waiting.Len() >= maxWaiting {
		f.emit(Answer{ClaimID: request.ID, Err: fmt.Errorf("%w: %d claims are waiting already", ErrOverload, maxWaiting)})
		return
	}
	c := &claim{Claim: request, arrived: f.now}
	c.element, f.claims[c.ID] = p.waiting.PushBack(c), c
	if p.elastic() {
		p.noteDemand(f.now)
	}
	f.agenda.add(p)
}

// noteDemand grows the pool by one for each claim that takes its last runner or finds none.
func (p *pool) noteDemand(now time.Time) {
	left := p.count(idle) - p.waiting.Len()
	if left > 0 {
		p.boost.drawn = max(p.boost.drawn, p.target()-left+1)
		return
	}
	p.boost = boost{extra: min(p.boost.extra+1, p.definition.MaxPoolSize-p.definition.PoolSize), since: now}
}

// Withdraw forgets a claim whose client has gone. A runner that is granted after all is released.
func (f *Fleet) Withdraw(claimID string) {
	if c := f.claims[claimID]; c != nil {
		f.closeClaim(c)
	}
}

func (f *Fleet) closeClaim(c *claim) {
	p := f.pool(c.Environment)
	if c.element != nil {
		p.waiting.Remove(c.element)
	}
	delete(f.claims, c.ID)
	f.agenda.add(p)
}

func unknownEnvironment(id int) error {
	return fmt.Errorf("executionEnvironmentId: %w: %d", ErrUnknownEnvironment, id)
}

func (f *Fleet) serveClaims(p *pool) {
	for p.waiting.Len() > 0 {
		c, _ := p.waiting.Front().Value.(*claim)
		var err error
		switch {
		case f.listed && p.definition == nil:
			err = unknownEnvironment(p.id)
		case f.listed && p.definition.Halted != "":
			err = fmt.Errorf("%w: %s", ErrNomadRefused, p.definition.Halted)
		case p.count(idle) > 0 && (c.attempts == 0 || f.now.Before(c.arrived.Add(2*f.settings.ClaimWait))):
			f.offer(c, slotOf(p.members[idle].Front()))
			continue
		case !f.due(p, f.deadline(p, c)):
			return
		default:
			err = f.shortage(p, c)
		}
		f.closeClaim(c)
		f.emit(Answer{ClaimID: c.ID, Err: err})
	}
}

// deadline is the end of a claim's wait. In a pool that follows demand, a claim stays while the queue ahead of it moves.
func (f *Fleet) deadline(p *pool, c *claim) time.Time {
	wait := f.settings.ClaimWait
	if !p.elastic() {
		return c.arrived.Add(wait)
	}
	return c.arrived.Add(min(latest(c.arrived, p.lastServed).Sub(c.arrived)+wait, maxWaitFactor*wait))
}

func (f *Fleet) shortage(p *pool, c *claim) error {
	if !f.listed {
		return fmt.Errorf("%w: the environments have not been read yet", ErrNomadUnreachable)
	}
	err := fmt.Errorf("%w in environment %d after %s", ErrOverload, p.id, f.now.Sub(c.arrived).Round(100*time.Millisecond))
	if problem := cmp.Or(c.refusal, f.problem(p)); problem != "" {
		err = fmt.Errorf("%w: %s", err, problem)
	}
	return err
}

func (f *Fleet) offer(c *claim, s *slot) {
	s.pool.waiting.Remove(c.element)
	c.element = nil
	c.attempts++
	if s.pool.refillAt.IsZero() {
		s.pool.refillAt = f.now.Add(refillDelay)
	}
	t := s.occupant
	t.handover = granting
	f.enter(s, leaving)
	f.ask(t, link.Claim{RunnerID: t.ID, Lease: link.Lease{
		// Each attempt has its own id, since a driver whose answer was lost may have granted the one before.
		ClaimID:     fmt.Sprintf("%s/%d", c.ID, c.attempts),
		Coordinator: f.settings.Instance, Inactivity: c.Inactivity, Labels: c.Labels, Key: c.Key, Digest: c.Digest,
	}})
}

// granted takes a driver's answer to a claim. The task is nil if it has been forgotten meanwhile.
func (f *Fleet) granted(request link.Claim, t *task, answer link.Task, err error) {
	claimID, _, _ := strings.Cut(request.Lease.ClaimID, "/")
	c := f.claims[claimID]
	if t != nil {
		t.handover = notHanded
	}
	if c == nil {
		return
	}
	p := f.pool(c.Environment)
	if err == nil && t != nil && !t.ended() && answer.Lease != nil && answer.Lease.ClaimID == request.Lease.ClaimID {
		t.handover, p.lastServed = delivering, f.now
		f.closeClaim(c)
		f.emit(Answer{ClaimID: c.ID, Runner: answer})
		return
	}
	if failure, ok := errors.AsType[wire.Failure](err); ok {
		c.refusal = "a driver refused the claim: " + failure.Message
	}
	c.element = p.waiting.PushFront(c)
	f.agenda.add(p)
}

// Delivered says whether the client has been told of its runner.
func (f *Fleet) Delivered(runnerID string, told bool) {
	if t := f.tasks[runnerID]; t != nil && t.handover == delivering {
		if t.handover = notHanded; told {
			t.handover = delivered
		}
		f.agenda.add(t)
	}
}

// resolveLease confirms a claim that its client heard of, and releases one that it did not. If that is not known, or a
// retry may still ask for it, the client gets the grace to show up.
func (f *Fleet) resolveLease(t *task) {
	certain := t.Lease.Coordinator == f.settings.Instance && (t.Lease.Key == "" || f.keyedRunner(t.Lease.Key) != t)
	switch t.handover {
	case granting, delivering:
	case delivered:
		f.ask(t, link.Amend{RunnerID: t.ID})
	case notHanded:
		if certain || f.due(t, t.leaseSeen.Add(f.settings.NodeGrace)) {
			f.ask(t, link.End{RunnerID: t.ID, Verdict: f.because(verdict.Released, "the answer to its claim never reached a client")})
		}
	}
}

// keyedRunner returns the runner that an idempotency key stands for: one that a client heard of, or else the newest
// that it may yet hear of.
func (f *Fleet) keyedRunner(key string) *task {
	var best *task
	for _, id := range f.tasksByKey.ids(key) {
		t := f.tasks[id]
		switch {
		case f.placementOf(t.Task, t.driver) == contradicted:
		case t.Lease.Confirmed || t.handover >= delivering:
			return t
		case !t.ended() && !t.busy && (best == nil || t.Lease.Granted.After(best.Lease.Granted)):
			best = t
		}
	}
	return best
}

// Reclaim returns the runner that an earlier claim with the same key was granted; the caller must then follow with
// Delivered. It returns nil if there was none. Claims with one key must not overlap.
func (f *Fleet) Reclaim(request Claim) (*link.Task, error) {
	t := f.keyedRunner(request.Key)
	switch p := f.pools[request.Environment]; {
	case t == nil && !f.listed:
		return nil, fmt.Errorf("%w: the environments have not been read yet", ErrNomadUnreachable)
	case t == nil && p != nil && p.hidden > 0:
		return nil, f.withLinkProblem(fmt.Errorf("%w, and may hold the runner of this idempotency key", ErrNodeUnreachable))
	case t == nil:
		return nil, nil
	case t.Lease.Digest != request.Digest:
		return nil, ErrKeyReused
	}
	if t.handover == notHanded {
		t.handover = delivering
	}
	return new(f.merged(t)), nil
}
