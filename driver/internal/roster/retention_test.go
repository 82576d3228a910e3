package roster

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"nereus/driver/internal/journal"
	"nereus/shared/link"
	"nereus/shared/verdict"
	"nereus/shared/wire"
)

func putEnded(t *testing.T, entry *Entry, id string, reason verdict.Reason, detached bool) {
	record := link.Execution{
		ID: id, RunnerID: entry.Task().ID, Phase: wire.Ended, Detached: detached, Created: time.Now(), Verdict: new(because(reason)),
	}
	_, err := entry.PutExecution(journal.Execution{Execution: record})
	require.NoError(t, err)
}

// serve adds runners that each run one program and end.
func serve(t *testing.T, r *Roster, name string, count int, program, ending verdict.Reason) {
	for i := range count {
		entry := idle(r, fmt.Sprint(name, i))
		putEnded(t, entry, "build", verdict.Exited, false)
		putEnded(t, entry, "test", program, false)
		entry.End(because(ending))
	}
}

// kept lists the endings in a snapshot, each with its executions.
func kept(r *Roster) (list []string) {
	for _, report := range r.Subscribe(nil).Snapshot {
		if task := report.Task; task != nil {
			line := task.ID
			for _, execution := range r.Entry(task.ID).Executions() {
				line += " " + execution.ID
			}
			list = append(list, line)
		}
	}
	return list
}

func TestUnexpectedEndingsOutlastOrdinaryOnes(t *testing.T) {
	dir, retention := t.TempDir(), Retention{Age: time.Hour, Count: 2}
	r, stop := open(t, dir, retention)
	serve(t, r, "killed", 3, verdict.Exited, verdict.KilledExternally)
	serve(t, r, "greedy", 3, verdict.OOMKilled, verdict.Released)
	serve(t, r, "plain", 10, verdict.Exited, verdict.Released)
	want := []string{"killed1", "killed2", "greedy1 test", "greedy2 test", "plain8 build test", "plain9 build test"}
	require.Equal(t, want, kept(r))
	stop()

	r, _ = open(t, dir, retention)
	require.Equal(t, want, kept(r))
	require.Len(t, r.Contents().Tasks, len(want))
	r.Expire(time.Now().Add(2 * time.Hour))
	require.Empty(t, r.Contents().Tasks)
}

func TestAnEndingWaitsForNomadsReason(t *testing.T) {
	r, _ := open(t, t.TempDir(), Retention{Age: time.Hour, Count: 1})
	serve(t, r, "stopped", 1, verdict.Exited, verdict.Stopped)
	serve(t, r, "plain", 3, verdict.Exited, verdict.Released)
	require.Equal(t, []string{"stopped0", "plain2 build test"}, kept(r))
}

func TestNoKindOfExecutionPushesOutARareOne(t *testing.T) {
	for _, flood := range []struct {
		reason   verdict.Reason
		detached bool
		first    string
	}{{verdict.Exited, false, "ordinary"}, {verdict.Exited, true, "detached"}, {verdict.TimedOut, false, "unexpected"}} {
		r, _ := open(t, t.TempDir(), roomy)
		entry := idle(r, "a")
		putEnded(t, entry, "ordinary", verdict.Exited, false)
		putEnded(t, entry, "detached", verdict.Exited, true)
		putEnded(t, entry, "unexpected", verdict.OOMKilled, false)
		for i := range 2 * MaxExecutions {
			putEnded(t, entry, fmt.Sprint(i), flood.reason, flood.detached)
		}
		require.Len(t, entry.Executions(), MaxExecutions)
		for _, id := range []string{"detached", "unexpected"} {
			_, found := entry.Execution(id)
			require.Equal(t, id != flood.first, found, "%s after a flood of %s ones", id, flood.first)
		}
	}
}

func TestARecordOutlastsRetentionWhileItsSnapshotIsPending(t *testing.T) {
	dir, retention := t.TempDir(), Retention{Age: time.Hour, Count: 2}
	r, stop := open(t, dir, retention)
	entry := idle(r, "kept")
	_, _, err := entry.Apply(link.Claim{Lease: link.Lease{ClaimID: "claim", SnapshotOnEnd: true}}, time.Now())
	require.NoError(t, err)
	entry.End(because(verdict.Inactive))
	entry.AdvanceFinalSnapshot(link.FinalSnapshot{State: link.Spooled})
	serve(t, r, "plain", 10, verdict.Exited, verdict.Released)
	stop()

	r, _ = open(t, dir, retention)
	r.Expire(time.Now().Add(2 * time.Hour))
	require.Len(t, r.Contents().Tasks, 1)
	feed, stored := r.Subscribe(nil), link.FinalSnapshot{State: link.Stored, ID: "id"}
	r.Entry("kept").AdvanceFinalSnapshot(stored)
	require.Equal(t, &stored, (<-feed.Changes).Task.FinalSnapshot)
	require.Empty(t, r.Contents().Tasks)
}
