package node

import (
	"path/filepath"

	"nereus/driver/internal/journal"
	"nereus/driver/internal/runner"
	"nereus/driver/internal/snapshots"
	"nereus/driver/internal/task"
	"nereus/shared/lifecycle"
	"nereus/shared/link"
	"nereus/shared/retry"
	"nereus/shared/wire"
)

func (n *node) openSnapshots(bootID string) *snapshots.Node {
	return snapshots.Open(snapshots.Config{
		Dir: filepath.Join(n.config.DataDir, snapshotsDir), BootID: bootID, InUse: n.snapshotsInUse, SpoolChanged: n.report,
		CacheLimit: n.config.Runners.SnapshotCacheMB << 20, CacheAge: n.config.RetentionAge, SpoolLimit: n.config.Runners.SnapshotSpoolMB << 20,
	})
}

// snapshotsInUse leaves out the runners that have ended and need no packing, whose processes are being killed.
func (n *node) snapshotsInUse() map[snapshots.Key]bool {
	inUse := map[snapshots.Key]bool{}
	for _, entry := range n.roster.Select(func(record *journal.Task) bool {
		return record.State == link.Claimed || lifecycle.AwaitsPacking(record.Task)
	}) {
		inUse[snapshots.KeyOf(entry.Task().Task)] = true
	}
	return inUse
}

func (n *node) trimSnapshotsRegularly() {
	for n.snapshots.Cache.Trim(); retry.Wait(n.ctx, sweepInterval) == nil; {
		n.snapshots.Cache.Trim()
	}
}

// matchSpool brings the spool and the records into line, since a crash may have come between their changes.
func (n *node) matchSpool() {
	for _, entry := range n.roster.Select(func(record *journal.Task) bool { return record.FinalSnapshot != nil }) {
		switch record := entry.Task(); {
		case !n.snapshots.Spool.Has(record.ID):
			if record.FinalSnapshot.State == link.Spooled {
				entry.AdvanceFinalSnapshot(snapshots.Lost)
			}
		case record.FinalSnapshot.Pending():
			entry.AdvanceFinalSnapshot(link.FinalSnapshot{State: link.Spooled})
		default:
			n.snapshots.Spool.Drop(record.ID)
		}
	}
}

// giveUpPacking ends the wait for the snapshots that no slot will pack. Call it once the slots are restored.
func (n *node) giveUpPacking() {
	for _, entry := range n.roster.Select(func(record *journal.Task) bool { return lifecycle.AwaitsPacking(record.Task) }) {
		if n.slots.Task(entry.Task().ID) == nil && lifecycle.AwaitsPacking(entry.Task().Task) {
			entry.AdvanceFinalSnapshot(link.FinalSnapshot{State: link.Missing, Problem: "its files were removed before they were packed"})
		}
	}
}

// Collect is for uplink.Node.
func (n *node) Collect(coordinator *wire.Conn) error {
	return n.snapshots.Spool.Collect(coordinator, func(runnerID string, outcome link.FinalSnapshot) {
		if entry := n.roster.Entry(runnerID); entry != nil { // a damaged journal loses the record, and not the snapshot
			entry.AdvanceFinalSnapshot(outcome)
		}
	})
}

// retireOldSupervisors follows a fork that has met an idle runner from before an upgrade, so that its next attempt meets none.
func (n *node) retireOldSupervisors() {
	for _, t := range n.slots.Tasks() {
		if record, server := t.Entry().Task(), t.Server(); record.State == link.Idle && record.Sandbox == link.Direct && server != nil {
			if greeting, dialled := server.Supervisor(); dialled && !greeting.Reenters {
				task.RetireAsOutdated(t.Entry(), runner.ErrOldSupervisor.Message)
			}
		}
	}
}
