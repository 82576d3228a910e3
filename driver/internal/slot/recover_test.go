package slot

import (
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"nereus/driver/internal/journal"
	"nereus/driver/internal/roster"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

// withLateRunner returns a node whose slot has its fifth runner. The roster has forgotten the one in Nomad's handle.
func withLateRunner(t *testing.T) *runnerNode {
	n := withOpenSlot(t)
	first := n.slot().Task().ID()
	for range 4 {
		n.refill()
	}
	require.Nil(t, n.Entry(first))
	return n
}

// restart starts another driver. With earlier, it finds that journal, as if a crash had lost all later changes.
func (n *runnerNode) restart(earlier []byte) {
	n.shutDown()
	n.set(func(c *conditions) { c.onStart, c.onRemove = nil, nil })
	if earlier != nil {
		require.NoError(n.t, os.WriteFile(n.journalPath(), earlier, 0o600))
	}
	n.startDriver()
}

func (n *runnerNode) snapshotIsOpen() bool {
	feed := n.Subscribe(nil)
	n.reports = feed.Changes
	return slices.ContainsFunc(feed.Snapshot, func(report link.Report) bool {
		return report.Slot != nil && *report.Slot == link.Slot{AllocID: "alloc", JobID: "job", Open: true}
	})
}

func TestOccupiedSlotOutlivesTheDriver(t *testing.T) {
	n := withLateRunner(t)
	n.claim()
	claimed := n.slot().Task().ID()
	n.restart(nil)
	require.True(t, n.snapshotIsOpen())
	n.recover()
	require.Equal(t, claimed, n.fill().ID)
	n.refill()
	require.Equal(t, 6, n.slot().record().Ordinal)
	require.Equal(t, n.requests[1].Task, n.requests[5].Task)
	require.Equal(t, "image 1", n.requests[5].ImageID)
}

func TestVacantSlotOutlivesTheDriverAndTheRetention(t *testing.T) {
	n := withLateRunner(t)
	n.vacate(verdict.Released)
	for range 2 {
		n.Expire(n.slot().record().Verdict.Time.AddDate(1, 0, 0))
		n.restart(nil)
	}
	require.True(t, n.snapshotIsOpen())
	require.Equal(t, verdict.Released, n.Describe("alloc")[0].Task().Verdict.Reason)
	require.Empty(t, n.table.Tasks(), "nothing is left to remove")
	n.recover()
	n.fill()
	n.expect("6 starting", "6 idle")
}

func TestStartOfARefillIsCutOff(t *testing.T) {
	for name, recordIsLost := range map[string]bool{"in the journal": false, "not in the journal": true} {
		t.Run(name, func(t *testing.T) {
			n := withLateRunner(t)
			n.vacate(verdict.Released)
			n.restart(nil) // so that no write is under way
			var earlier []byte
			if recordIsLost {
				earlier = n.journalBytes()
			}
			start, starting, _ := hang()
			n.set(func(c *conditions) { c.onStart = start })
			runner := n.fill()
			<-starting
			n.restart(earlier)
			n.recover()
			n.expect("6 idle")
			require.Equal(t, runner.ID, n.slot().Task().ID())
			require.Equal(t, []string{runner.ID}, n.sandboxes())
		})
	}
}

func TestRemovalIsCutOff(t *testing.T) {
	for name, filled := range map[string]bool{"vacant": false, "with a refill waiting": true} {
		t.Run(name, func(t *testing.T) {
			n := withLateRunner(t)
			remove, removing, _ := hang()
			n.set(func(c *conditions) { c.onRemove = remove })
			n.end(verdict.Released)
			<-removing
			var want []string
			if filled {
				want = append(want, n.fill().ID)
			}
			n.restart(nil)
			n.recover()
			n.eventually(func() bool { return slices.Equal(want, n.sandboxes()) })
			require.True(t, n.slot().isOpen())
		})
	}
}

func TestClosedSlotStaysClosed(t *testing.T) {
	n := withLateRunner(t)
	n.vacate(verdict.OOMKilled)
	_, err := n.slot().CloseIfVacant()
	require.NoError(t, err)
	id := n.slot().id
	n.restart(nil)
	require.False(t, n.snapshotIsOpen())
	n.recover()
	exit, _ := n.exit()
	require.Zero(t, exit)
	require.NoError(t, n.slot().Destroy(false))
	require.Equal(t, []string{id}, n.released)
}

func TestRebootClosesSlots(t *testing.T) {
	for name, want := range map[string]Exit{"vacant": {}, "occupied": {Code: unseenCode, Message: "node_rebooted"}} {
		t.Run(name, func(t *testing.T) {
			n := withLateRunner(t)
			if name == "vacant" {
				n.vacate(verdict.Released)
			}
			n.bootID = "another"
			n.restart(nil)
			require.False(t, n.snapshotIsOpen())
			n.recover()
			exit, _ := n.exit()
			require.Equal(t, want, exit)
		})
	}
}

func TestJournalOfAnOpenSlotIsLost(t *testing.T) {
	for name, reports := range map[string][]string{"vacant": nil, "occupied": {"5 failed"}} {
		t.Run(name, func(t *testing.T) {
			n := withLateRunner(t)
			present := n.slot().Task().ID()
			if reports == nil {
				n.vacate(verdict.Released)
			}
			n.restart([]byte("damaged"))
			n.recover()
			n.expect(reports...)
			if reports != nil {
				require.Contains(t, n.Entry(present).Task().Verdict.Cause, "its claim cannot be proved")
			}
			exit, event := n.exit()
			require.Zero(t, exit)
			require.Contains(t, event, "did not find it open in its journal")
			require.NoError(t, n.slot().Destroy(false))
			require.Empty(t, n.sandboxes())
			require.Empty(t, n.table.config.Occupants.slotIDs())
		})
	}
}

func TestOpenSlotThatNomadForgotIsRemoved(t *testing.T) {
	n := withLateRunner(t)
	require.NoError(t, n.table.config.Occupants.set("lost", occupant{}))
	n.restart(nil)
	n.table.RemoveOrphans()
	n.expect("5 stopped", "closed")
	require.Empty(t, n.table.All())
	require.Empty(t, n.sandboxes())
	require.Len(t, n.released, 1)
	require.Empty(t, n.table.config.Occupants.slotIDs())
}

// A driver that knows no open slots drops the fields that it does not know from each record that it writes.
func TestSlotIsNotOpenAfterAnEarlierDriverServedItsRunner(t *testing.T) {
	n := withLateRunner(t)
	n.claim()
	claimed := n.slot().Task()
	claimed.Entry().Note(roster.Attempted, func(record *journal.Task) { record.SlotID, record.Ordinal = "", 0 })
	n.restart(nil)
	require.False(t, n.snapshotIsOpen())
	n.recover()
	require.Equal(t, claimed.ID(), n.slot().Task().ID())
	require.Equal(t, link.Claimed, n.slot().record().State)
}
