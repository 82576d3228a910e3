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
	// Changes follow the snapshot. The channel is closed when it has overflowed, or at Unsubscribe.
	Changes chan link.Report
}

// Subscribe starts a feed beside the others. resume may be nil.
func (r *Roster) Subscribe(resume *link.Resume) *Feed {
	r.mu.Lock()
	defer r.mu.Unlock()
	feed := &Feed{Snapshot: r.snapshot(r.backlogFor(resume)), Changes: make(chan link.Report, feedLength)}
	r.feeds[feed] = true
	return feed
}

// Unsubscribe ends a feed.
func (r *Roster) Unsubscribe(feed *Feed) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closeFeed(feed)
}

// Post adds a report that changes no record to the feeds that match, behind all changes so far.
func (r *Roster) Post(report link.Report, match func(*Feed) bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for feed := range r.feeds {
		if match(feed) {
			r.send(feed, report)
		}
	}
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
	for feed := range r.feeds {
		r.send(feed, report)
	}
}

// send never waits, so a coordinator that falls behind holds up neither the node nor another coordinator.
func (r *Roster) send(feed *Feed, report link.Report) {
	select {
	case feed.Changes <- report:
	default:
		r.closeFeed(feed)
	}
}

func (r *Roster) closeFeed(feed *Feed) {
	if r.feeds[feed] {
		close(feed.Changes)
		delete(r.feeds, feed)
	}
}
