// Package fleet is what the coordinator knows of Nomad and the drivers, and what it decides to do about that.
//
// It has no network, clock or goroutine. The caller sets the time with Advance, hands in what it has learnt, and takes
// the next actions from Step; each action's outcome is handed in like any other news. News only marks what to review,
// and a review looks at state alone, so no decision depends on how the news came.
//
// A fleet has seven parts. Each uses only those before it, so claims are served and slots refilled without the last, which
// acts only while the coordinator leads:
//
//   - [Picture] is Nomad's state: environments, slots and nodes.
//   - [Directory] is the drivers' state: their links, runners and plain tasks, and the endings of those.
//   - [Inventory] joins the two, and says of each slot whether it is starting, idle, used or vacant.
//   - [Notices] shares demand with the other coordinators.
//   - [Claims] hands idle runners to clients.
//   - [Refills] starts runners in vacant slots.
//   - [Reconciler] starts and removes slots, settles endings and declares runners lost.
package fleet

import (
	"slices"
	"time"

	"nereus/shared/link"
)

// Settings are fixed for a coordinator's life.
type Settings struct {
	// Instance is new with each start.
	Instance string
	// Secret signs the tickets that tell this deployment's slots from others.
	Secret           string
	ClaimWait        time.Duration
	NodeGrace        time.Duration
	PlacementTimeout time.Duration
	Retention        time.Duration
	ShrinkAfter      time.Duration
}

// Fleet connects the parts. Methods that are called views change nothing and may run side by side; every other method
// needs the fleet to itself.
type Fleet struct {
	*loop
	*Picture
	*Directory
	*Inventory
	*Notices
	*Claims
	*Refills
	*Reconciler
}

// New returns a fleet that knows nothing yet, and follows.
func New(settings Settings, now time.Time) *Fleet {
	f := &Fleet{loop: newLoop(settings, now)}
	f.Picture = newPicture(f.loop)
	f.Directory = newDirectory(f.loop, f.Picture)
	f.Inventory = newInventory(f.loop, f.Picture, f.Directory)
	f.Notices = newNotices(f.loop, f.Picture, f.Directory)
	f.Claims = newClaims(f.loop, f.Picture, f.Directory, f.Inventory, f.Notices)
	f.Refills = newRefills(f.loop, f.Picture, f.Directory, f.Inventory, f.Notices, f.Claims)
	f.Reconciler = newReconciler(f.loop, f.Picture, f.Directory, f.Inventory, f.Notices, f.Refills)
	return f
}

// Step reviews what has changed or become due, and returns what to do. Its work follows the changes, not the fleet.
func (f *Fleet) Step() []Action {
	return f.run(func(s subject) {
		f.serve(s)
		if f.leads() {
			f.reconcile(s)
		} else {
			f.standBy(s)
		}
	})
}

// serve is the share of a review that claims need.
func (f *Fleet) serve(s subject) {
	switch s.kind {
	case driverKind:
		f.reviewDriver(s.id)
	case placementKind:
		f.reviewPlacement(s.id)
	case taskKind:
		f.reviewTask(s.id)
		f.reviewLease(s.id)
	case slotKind:
		f.reviewSlot(s.id)
		f.reviewRefill(s.id)
	case poolKind:
		f.reviewEnvironment(s.environment)
		f.reviewStock(s.environment)
		f.reviewQueue(s.environment)
		f.reviewNeed(s.environment)
	case claimKind:
		f.reviewWait(s.id)
	case noticeKind:
		f.reviewNotices()
	}
}

// Listed takes a complete listing. That is work for the whole fleet, so it calls pause every so often. The caller may
// then step the fleet and let others use it.
func (f *Fleet) Listed(began Mark, listing Listing, pause func()) {
	if !f.HasListed() {
		pause = func() {} // no claim can be served before the first list, and a review in between would only be repeated
	}
	f.takeListing(began, listing, pause)
	inPieces(slices.Values(listing.Losses), pause, f.takeStoredLoss)
	f.markListed()
	f.reviewAllQueues()
}

// Reported takes a report that follows a link's snapshot.
func (f *Fleet) Reported(driverID string, report link.Report) {
	if report.Notice != nil {
		f.takeNotice(*report.Notice)
	} else {
		f.takeReport(driverID, report)
	}
}

// Answered takes the outcome of Ask.
func (f *Fleet) Answered(action Ask, answer link.Task, err error) {
	switch request := action.Request.(type) {
	case link.Fill:
		f.takeSlotAnswer(action.DriverID, request.AllocID, answer, err)
	case link.CloseSlot:
		f.takeSlotAnswer(action.DriverID, request.AllocID, answer, err)
	case link.Admit:
		f.takeAdmission(action, answer, err)
	case link.Claim:
		f.takeAnswer(action, answer, err)
		f.takeGrant(request, answer, err)
	default:
		f.takeAnswer(action, answer, err)
	}
}
