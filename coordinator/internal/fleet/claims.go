package fleet

import (
	"cmp"
	"container/list"
	"errors"
	"fmt"
	"slices"
	"time"

	"nereus/shared/link"
	"nereus/shared/wire"
)

const (
	// maxWaiting bounds the claims of one caller that wait for one pool.
	maxWaiting = 10_000
	// maxWaitFactor bounds, in claim waits, how long a claim stays in a queue that keeps moving.
	maxWaitFactor = 12
	// maxRetryAfter bounds the estimate in a refusal, which says little about a time so far ahead.
	maxRetryAfter = time.Minute
	// paceSmoothing is about how many served claims the pace of a queue averages over.
	paceSmoothing = 16
)

var (
	errEnvironmentsUnread = fmt.Errorf("%w: the environments have not been read yet", ErrNomadUnreachable)
	errWithdrawn          = errors.New("the claim was withdrawn")
)

// Claims hands the idle runners of each pool to its waiting claims: to the callers in turn, and to each in order of arrival.
type Claims struct {
	*loop
	nomad     *Picture
	runners   *Directory
	inventory *Inventory
	notices   *Notices

	queues map[int]*queue
	open   map[string]*openClaim // by id
	// openByCaller has the ids of the open claims, and offeredByCaller of those for which a driver is being asked.
	openByCaller, offeredByCaller index
}

func newClaims(l *loop, nomad *Picture, runners *Directory, inventory *Inventory, notices *Notices) *Claims {
	return &Claims{
		loop: l, nomad: nomad, runners: runners, inventory: inventory, notices: notices,
		queues: map[int]*queue{}, open: map[string]*openClaim{}, openByCaller: index{}, offeredByCaller: index{},
	}
}

// Claim asks for a runner. It ends with one Answer.
type Claim struct {
	// ID is unique within the instance, and has no slash.
	ID          string
	Environment int
	Inactivity  time.Duration
	Labels      link.Labels
	// Caller is the name of who will own the runner, and MaxRunners how many it may have, or 0 for any number.
	Caller     string
	MaxRunners int
	// Wait, unless nil, is how long it waits for a runner, in the place of Settings.ClaimWait.
	Wait *time.Duration
	// Key and Digest are hashes of the idempotency key and of the request.
	Key, Digest string
	// KeyRunner is the runner that some coordinator has last given to the key, if that is known.
	KeyRunner string
	// Isolation asks for a runner that can give a step a sandbox of its own.
	Isolation bool
	// From, SnapshotOnEnd, SnapshotLimit and KeepAlive are the lease's. Packed describes From.
	From          link.Digest
	Packed        link.Packed
	SnapshotOnEnd bool
	SnapshotLimit int64
	KeepAlive     link.KeepAlive
}

// openClaim is a claim that has no answer yet.
type openClaim struct {
	Claim
	arrived  time.Time
	attempts int
	// failed says that an attempt came to nothing, and not because another coordinator was first.
	failed bool
	// element is its place in the queue, and nil while a driver is being asked.
	element *list.Element
	// withdrawn says that it must not return to the queue.
	withdrawn bool
	// refusal is why the last driver that was asked did not grant it.
	refusal string
}

// queue is the claims for one pool.
type queue struct {
	waiting turns
	// lastServed is when a claim last got a runner.
	lastServed time.Time
	// lastMoved is when that happened or the queue began, and pace the recent average of the time between two such moves.
	lastMoved time.Time
	pace      time.Duration
	// lastOwnDeadline is the latest end of a wait that a claim has set for itself.
	lastOwnDeadline time.Time
	// recent is what claims have done to the pool since takeDemand.
	recent demand
}

// demand is what claims ask of a pool.
type demand struct {
	// waiting is how many claims wait now, and lastDeadline when the last of them gives up.
	waiting      int
	lastDeadline time.Time

	// shortfalls counts the claims that took the pool's last runner or found none.
	shortfalls int
	// fewestLeft is the fewest idle runners that a claim has left since the last shortfall, or 0 without such a claim.
	fewestLeft int
	// tookRunner says that a runner was offered to a claim, here or elsewhere.
	tookRunner bool
}

func (c *Claims) ensureQueue(environment int) *queue {
	if c.queues[environment] == nil {
		c.queues[environment] = &queue{}
	}
	return c.queues[environment]
}

// waitingFor returns how many claims wait for a pool.
func (c *Claims) waitingFor(environment int) int {
	if q := c.queues[environment]; q != nil {
		return q.waiting.count
	}
	return 0
}

// takeDemand returns a pool's demand, and begins a new count of what claims do to it.
func (c *Claims) takeDemand(environment int) (d demand) {
	q := c.queues[environment]
	if q == nil {
		return d
	}
	d, q.recent = q.recent, demand{}
	d.waiting = q.waiting.count
	for _, l := range q.waiting.lines {
		d.lastDeadline = latest(latest(d.lastDeadline, q.lastOwnDeadline), c.deadline(q, claimAt(l.claims.Back())))
	}
	if !d.lastDeadline.After(c.now) { // they are about to be refused
		d.waiting = 0
	}
	return d
}

// Claim queues a claim.
func (c *Claims) Claim(request Claim) {
	q := c.ensureQueue(request.Environment)
	c.agenda.add(poolSubject(request.Environment))
	if !c.hasRoom(request, len(c.openByCaller[request.Caller])+1) {
		c.emit(Answer{ClaimID: request.ID, Err: overQuota(request)})
		return
	}
	if q.waiting.countOf(request.Caller) >= maxWaiting {
		c.emit(Answer{ClaimID: request.ID, Err: c.overload(q, fmt.Errorf("%w: %d claims are waiting already", ErrOverload, maxWaiting))})
		return
	}
	if q.waiting.count == 0 {
		q.lastMoved, q.lastOwnDeadline = c.now, time.Time{}
	}
	if request.Wait != nil {
		q.lastOwnDeadline = latest(q.lastOwnDeadline, c.now.Add(*request.Wait))
	}
	c.agenda.add(claimSubject(request.ID))
	claim := &openClaim{Claim: request, arrived: c.now}
	c.open[claim.ID] = claim
	c.openByCaller.add(claim.Caller, claim.ID)
	q.waiting.add(claim)
	if left := c.inventory.stockOf(request.Environment).count(idle) - q.waiting.count; left > 0 {
		q.recent.fewestLeft = min(cmp.Or(q.recent.fewestLeft, left), left)
	} else {
		q.recent.shortfalls, q.recent.fewestLeft = q.recent.shortfalls+1, 0
	}
}

// Withdraw forgets a claim whose client has gone. A runner that is granted after all is released. But if the claim has a key and
// a driver is being asked, a retry must not overtake that and get a second runner. Then an Answer still follows, with the driver's.
func (c *Claims) Withdraw(claimID string) (answerFollows bool) {
	claim := c.open[claimID]
	if claim == nil {
		return false
	}
	if claim.withdrawn = claim.Key != "" && claim.element == nil; !claim.withdrawn {
		c.close(claim)
	}
	return claim.withdrawn
}

func (c *Claims) close(claim *openClaim) {
	if claim.element != nil {
		c.queues[claim.Environment].waiting.remove(claim)
	} else {
		c.endOffer(claim)
	}
	delete(c.open, claim.ID)
	c.openByCaller.remove(claim.Caller, claim.ID)
	c.agenda.clearAlarm(claimSubject(claim.ID))
	c.agenda.add(poolSubject(claim.Environment))
}

func (c *Claims) refuse(claim *openClaim, err error) {
	c.close(claim)
	c.emit(Answer{ClaimID: claim.ID, Err: err})
}

// reviewAllQueues also follows a list, for the claims that came before the first and name an unknown environment.
func (c *Claims) reviewAllQueues() {
	for _, environment := range sortedKeys(c.queues) {
		c.agenda.add(poolSubject(environment))
	}
}

func (c *Claims) reviewQueue(environment int) {
	q := c.queues[environment]
	if q == nil {
		return
	}
	definition, stock := c.nomad.definition(environment), c.inventory.stockOf(environment)
	var unmet []needs // those behind such a claim may do with other runners
	for claim := range q.waiting.inOrder() {
		switch {
		case c.nomad.listed && definition == nil:
			c.refuse(claim, fmt.Errorf("executionEnvironmentId: %w: %d", ErrUnknownEnvironment, environment))
		case c.nomad.listed && definition.Halted != "":
			c.refuse(claim, fmt.Errorf("%w: %s", ErrNomadRefused, definition.Halted))
		case stock.count(idle) == 0:
			return
		case !c.hasRoom(claim.Claim, 1): // other coordinators have filled it meanwhile
			c.refuse(claim, overQuota(claim.Claim))
		case c.awaitsGrants(claim):
		// A claim that drivers keep refusing must end, although there are idle runners.
		case claim.failed && !c.now.Before(latest(c.deadline(q, claim), claim.arrived.Add(2*c.settings.ClaimWait))):
			c.refuse(claim, c.shortage(q, claim))
		case slices.Contains(unmet, claim.needs()):
		default:
			if s := c.choose(q, claim, stock); s != nil {
				c.offer(q, claim, s)
			} else if claim.needs() == (needs{}) {
				return
			} else if err := c.hopeless(claim.Claim, stock, definition); err != nil {
				c.refuse(claim, err)
			} else {
				unmet = append(unmet, claim.needs())
			}
		}
	}
	if definition == nil {
		delete(c.queues, environment)
	}
}

// reviewWait ends a claim whose wait is over. It follows its pool's review, so an idle runner has been offered first.
func (c *Claims) reviewWait(id string) {
	if claim := c.open[id]; claim != nil && claim.element != nil {
		switch q := c.queues[claim.Environment]; {
		case !c.due(claimSubject(id), c.deadline(q, claim)):
		case c.inventory.stockOf(claim.Environment).count(idle) > 0 && c.awaitsGrants(claim): // it does not wait for a runner
			c.agenda.setAlarm(claimSubject(id), c.now.Add(sharePatience))
		default:
			c.refuse(claim, c.shortage(q, claim))
		}
	}
}

// deadline is the end of a claim's wait. In a pool that follows demand, a claim without a wait of its own stays while the
// queue ahead of it moves.
func (c *Claims) deadline(q *queue, claim *openClaim) time.Time {
	if claim.Wait != nil {
		return claim.arrived.Add(*claim.Wait)
	}
	wait := c.settings.ClaimWait
	if definition := c.nomad.definition(claim.Environment); definition == nil || !definition.followsDemand() {
		return claim.arrived.Add(wait)
	}
	return earliest(latest(claim.arrived, q.lastServed).Add(wait), claim.arrived.Add(maxWaitFactor*wait))
}

// shortage returns the error of a claim that has waited in vain.
func (c *Claims) shortage(q *queue, claim *openClaim) error {
	if !c.nomad.listed {
		return errEnvironmentsUnread
	}
	if err := c.inventory.stockOf(claim.Environment).misfit(claim.Claim); err != nil {
		return err
	}
	err := fmt.Errorf("%w in environment %d after %s", ErrOverload, claim.Environment, c.now.Sub(claim.arrived).Round(100*time.Millisecond))
	if problem := cmp.Or(claim.refusal, c.inventory.problem(c.nomad.environments[claim.Environment])); problem != "" {
		err = fmt.Errorf("%w: %s", err, problem)
	}
	return c.overload(q, err)
}

// overload adds how long the queue will take at its recent pace. One that stands still is expected to do so as long again.
func (c *Claims) overload(q *queue, err error) OverloadError {
	estimate := max(q.pace*time.Duration(q.waiting.count), c.now.Sub(q.lastMoved))
	return OverloadError{err, min(max(estimate.Round(time.Second), time.Second), maxRetryAfter)}
}

// offer asks the driver of an idle slot's runner to grant a claim.
func (c *Claims) offer(q *queue, claim *openClaim, s *slot) {
	q.waiting.serve(claim)
	c.offeredByCaller.add(claim.Caller, claim.ID)
	q.recent.tookRunner = true
	claim.attempts++
	t := s.survey.occupant
	t.handover = granting
	c.inventory.enter(s, reserved)
	c.runners.ask(t, link.Claim{RunnerID: t.ID, Lease: link.Lease{
		// Each attempt has its own id, since a driver whose answer was lost may have granted the one before.
		ClaimID:     link.ClaimID(claim.ID, claim.attempts, claim.Caller),
		Coordinator: c.settings.Instance, Inactivity: claim.Inactivity, Labels: claim.Labels, Key: claim.Key, Digest: claim.Digest,
		From: claim.From, SnapshotOnEnd: claim.SnapshotOnEnd, SnapshotLimit: claim.SnapshotLimit, KeepAlive: claim.KeepAlive,
	}})
}

// takeGrant takes a driver's answer to an offer. A claim that was not granted returns to the front of its queue.
func (c *Claims) takeGrant(request link.Claim, answer link.Task, err error) {
	t := c.runners.tasks[request.RunnerID]
	if t != nil {
		t.handover = notHanded
	}
	claim := c.open[request.Lease.Claim()]
	if claim == nil {
		return
	}
	q := c.ensureQueue(claim.Environment)
	if err == nil && t != nil && !t.ended() && answer.Lease != nil && answer.Lease.ClaimID == request.Lease.ClaimID {
		t.handover, q.lastServed = delivering, c.now
		q.pace, q.lastMoved = q.pace+(c.now.Sub(q.lastMoved)-q.pace)/paceSmoothing, c.now
		c.close(claim)
		c.emit(Answer{ClaimID: claim.ID, Runner: answer})
		if q.waiting.count > 0 {
			c.notices.noticeSoon() // the others may have taken it off a count that had left it out already
		}
		return
	}
	if claim.withdrawn {
		c.refuse(claim, errWithdrawn)
		return
	}
	lostRace := err == nil && answer.Lease != nil && answer.Lease.Coordinator != c.settings.Instance
	claim.failed = claim.failed || !lostRace
	if failure, ok := errors.AsType[wire.Failure](err); ok {
		claim.refusal = "a driver refused the claim: " + failure.Message
	}
	c.endOffer(claim)
	q.waiting.putBack(claim)
	c.agenda.add(claimSubject(claim.ID))
	c.agenda.add(poolSubject(claim.Environment))
}
