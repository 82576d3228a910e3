package fleet

import (
	"container/list"
	"time"

	"nereus/shared/link"
	"nereus/shared/verdict"
)

// Inventory joins Nomad's slots with the drivers' runners, and keeps the slots of each pool sorted by phase.
type Inventory struct {
	*loop
	nomad   *Picture
	runners *Directory

	slots  map[string]*slot
	stocks map[int]*stock
	// blindSpots counts over all pools.
	blindSpots blindSpots
}

func newInventory(l *loop, nomad *Picture, runners *Directory) *Inventory {
	return &Inventory{loop: l, nomad: nomad, runners: runners, slots: map[string]*slot{}, stocks: map[int]*stock{}}
}

// slot is Nomad's record of a slot, with what its last review found.
type slot struct {
	*slotRecord
	stock  *stock
	survey survey
	phase  phase
	// element is its place in the stock's list for that phase, and entered when it got there.
	element *list.Element
	entered time.Time
	// surplus is an idle runner that is to be retired, while the slot stays.
	surplus *task
	// dismissed is set once this instance has decided to end the slot, which it then does not offer again in that term.
	dismissed *verdict.Verdict
}

// stock is the slots of one pool.
type stock struct {
	byPhase    [phases]list.List // of *slot, oldest first
	blindSpots blindSpots
	// vacancies counts those that are vacant and are to be kept, whether or not they can be filled just now.
	vacancies int
	// bySandbox counts them by the sandbox of their latest runner.
	bySandbox map[link.Sandbox]int
	// lastRefill is when a runner last began to start in a vacant slot, whoever asked for it.
	lastRefill time.Time
	// setbacks are by driver id. Refills sets them.
	setbacks map[string]setback
	// obstacle is what keeps the pool from filling. The reconciler sets it.
	obstacle string
}

// blindSpots counts slots whose runners the coordinator cannot see or reach.
type blindSpots struct {
	// unlinked counts those on nodes that are unlinked and within their grace.
	unlinked int
	// uncounted counts those of them whose runners another instance may have started or claimed, unknown to this one.
	uncounted int
	// unseen counts the uncounted ones, and those from before the start of which no allocation is known yet.
	unseen int
}

// replace takes one survey out of the counts, and another into them.
func (b *blindSpots) replace(old, next *survey) {
	b.unlinked += oneIf(next.unlinked) - oneIf(old.unlinked)
	b.uncounted += oneIf(next.uncounted) - oneIf(old.uncounted)
	b.unseen += oneIf(next.unseen) - oneIf(old.unseen)
}

func (s *stock) count(of phase) int { return s.byPhase[of].Len() }

// placed returns how many of its slots hold room on a node, and are of use.
func (s *stock) placed() (count int) {
	for of := starting; of < phases; of++ {
		count += s.count(of)
	}
	return count
}

func (s *stock) oldest(of phase) *slot { return slotAt(s.byPhase[of].Front()) }

func (s *stock) newest(of phase) *slot { return slotAt(s.byPhase[of].Back()) }

func slotAt(element *list.Element) *slot {
	s, _ := element.Value.(*slot)
	return s
}

// stockOf returns an empty stock for an environment that has none.
func (i *Inventory) stockOf(environment int) *stock {
	if found := i.stocks[environment]; found != nil {
		return found
	}
	return &stock{}
}

func (i *Inventory) ensureStock(environment int) *stock {
	if i.stocks[environment] == nil {
		i.stocks[environment] = &stock{bySandbox: map[link.Sandbox]int{}, setbacks: map[string]setback{}}
	}
	return i.stocks[environment]
}

func (i *Inventory) reviewStock(environment int) {
	if i.nomad.environments[environment] == nil {
		delete(i.stocks, environment)
	}
}

func (i *Inventory) reviewSlot(id string) {
	record := i.nomad.slots[id]
	if record == nil {
		return
	}
	s := i.slots[id]
	if s == nil {
		s = &slot{slotRecord: record, stock: i.ensureStock(record.environment.id), survey: survey{vacantSince: record.firstSeen}}
		i.slots[id] = s
	}
	found := i.surveyOf(s)
	if s.gone && found.Occupant == nobody && !found.Open {
		i.dropSlot(s)
		return
	}
	i.setSurvey(s, found)
	if !found.validUntil.IsZero() {
		i.agenda.setAlarm(slotSubject(id), found.validUntil)
	}
	if found.newerThanEnvironment {
		i.nomad.rereadEnvironment(s.environment.id, s.firstLearnt)
	}
	i.nomad.readSlotIfNeeded(record, found.allocationMissing)
	switch {
	case i.nomad.listed:
		i.enter(s, phaseOf(found.slotFacts))
	case found.Occupant == claimedRunner:
		i.enter(s, used)
	default: // only the first list shows which slots are genuine, and which runners were given up as lost
		i.enter(s, leaving)
	}
}

func (i *Inventory) setSurvey(s *slot, next survey) {
	i.blindSpots.replace(&s.survey, &next)
	s.stock.blindSpots.replace(&s.survey, &next)
	s.stock.bySandbox[s.survey.sandbox]--
	s.stock.bySandbox[next.sandbox]++
	s.countVacancy(&s.survey, -1)
	s.countVacancy(&next, 1)
	s.survey = next
}

func (s *slot) countVacancy(v *survey, change int) {
	if v.Vacant && !v.useless() {
		s.stock.vacancies += change
		v.open[0].driver.vacancies += change
	}
}

func (i *Inventory) dropSlot(s *slot) {
	i.enter(s, leaving)
	i.setSurvey(s, survey{})
	i.runners.keepAllocations(s.slotRecord)
	i.nomad.forgetSlot(s.slotRecord)
	delete(i.slots, s.id)
}

// enter moves a slot to the back of its stock's list for a phase.
func (i *Inventory) enter(s *slot, next phase) {
	if s.phase == next {
		return
	}
	if s.phase != leaving {
		s.stock.byPhase[s.phase].Remove(s.element)
	}
	if s.phase, s.element, s.entered = next, nil, i.now; next != leaving {
		s.element = s.stock.byPhase[next].PushBack(s)
	}
	if next == refilling {
		s.stock.lastRefill = i.now
	}
	i.agenda.add(poolSubject(s.environment.id))
}

// dismiss takes a slot out of its pool for good. A runner in it that is not claimed will get the verdict.
func (i *Inventory) dismiss(s *slot, reason verdict.Reason, fact string) {
	if s.dismissed == nil {
		s.dismissed = new(i.because(reason, fact))
		i.enter(s, leaving)
		i.agenda.add(slotSubject(s.id))
	}
}

// retireSurplus takes an idle runner out of its pool, and leaves its slot there.
func (i *Inventory) retireSurplus(s *slot) {
	s.surplus = s.survey.occupant
	i.enter(s, leaving)
	i.agenda.add(slotSubject(s.id))
}

// maxLinkPatience is how long runners on an unlinked node still count toward their pool. Longer spares a restart more
// churn; shorter refills sooner after a real loss.
const maxLinkPatience = 15 * time.Second

func (s Settings) linkPatience() time.Duration { return min(maxLinkPatience, s.NodeGrace/2) }
