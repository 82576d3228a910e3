package roster

import (
	"slices"

	"nereus/shared/link"
)

const (
	// feedLength is how far a coordinator may fall behind before it must start again from a snapshot. A run in a fresh
	// runner makes six reports, so at 200 runs a second this outlasts a link that falls silent.
	feedLength = 16384
	// snapshotEndings is how many settled endings a snapshot has.
	snapshotEndings = 100
)

// Feed is the reports for one link, not yet numbered.
type Feed struct {
	// Snapshot opens the link. It ends with the executions that the coordinator has missed.
	Snapshot []link.Report
	// Changes follow the snapshot. The channel is closed when it has overflowed, or another feed has taken over.
	Changes chan link.Report
}

// Subscribe starts a feed in the place of the one before. resume may be nil.
func (r *Roster) Subscribe(resume *link.Resume) *Feed {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closeFeed()
	r.feed = &Feed{Snapshot: r.snapshot(r.backlogFor(resume)), Changes: make(chan link.Report, feedLength)}
	return r.feed
}

// Unsubscribe ends the present feed.
func (r *Roster) Unsubscribe() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closeFeed()
}

// SetNode reports the node, if it has changed.
func (r *Roster) SetNode(node link.Node) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if node != r.node {
		r.node = node
		r.publish(link.Report{Node: &node})
	}
}

// snapshot lists ended tasks before living ones, oldest first. An allocation that was restarted has had several tasks,
// and the coordinator must hear of them in their order.
func (r *Roster) snapshot(missed backlog) []link.Report {
	var reports []link.Report // newest first, until they are reversed
	settled := 0
	for _, entry := range slices.Backward(r.ended()) {
		if entry.task.Settled {
			settled++
		}
		if !entry.task.Settled || settled <= snapshotEndings || missed.tasks[entry] {
			reports = append(reports, link.Report{Task: &entry.task.Task})
		}
	}
	for _, slot := range r.slots {
		reports = append(reports, link.Report{Slot: new(slot.state)})
	}
	reports = append(reports, link.Report{Node: new(r.node)})
	slices.Reverse(reports)
	for _, entry := range r.entries {
		if entry.task.State != link.Ended {
			reports = append(reports, link.Report{Task: &entry.task.Task})
		}
	}
	return slices.Concat(reports, []link.Report{{Synced: true}}, missed.reports())
}

func (r *Roster) publish(report link.Report) {
	if r.feed == nil {
		return
	}
	select {
	case r.feed.Changes <- report:
	default:
		r.closeFeed()
	}
}

func (r *Roster) closeFeed() {
	if r.feed != nil {
		close(r.feed.Changes)
		r.feed = nil
	}
}
