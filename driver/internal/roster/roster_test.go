package roster

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/driver/internal/journal"
	"nereus/shared/link"
	"nereus/shared/verdict"
	"nereus/shared/wire"
)

var roomy = Retention{Age: time.Hour, Count: 1000}

type owner struct{ *Roster }

func (owner) JournalChanged() {}

// open returns a roster and the function that stands for the driver's end.
func open(t testing.TB, dir string, retention Retention) (*Roster, func()) {
	store, contents := journal.Open(dir, hclog.NewNullLogger())
	r := New(store, contents, retention)
	store.Start(owner{r})
	stop := sync.OnceFunc(store.Close)
	t.Cleanup(stop)
	return r, stop
}

func idle(r *Roster, id string) *Entry {
	return r.Add(journal.Task{Task: link.Task{ID: id, State: link.Idle, Runner: true}})
}

func because(reason verdict.Reason) verdict.Verdict {
	return verdict.New(reason, verdict.FromCoordinator, time.Now(), "a fact")
}

func put(t testing.TB, entry *Entry, id string, phase wire.Phase) {
	record := link.Execution{ID: id, RunnerID: entry.Task().ID, Phase: phase, Created: time.Now()}
	if phase == wire.Ended {
		record.Verdict = new(because(verdict.Exited))
	}
	_, err := entry.PutExecution(journal.Execution{Execution: record})
	require.NoError(t, err)
}

func TestOneOfManyClaimsAndRetirementsWins(t *testing.T) {
	r, _ := open(t, t.TempDir(), roomy)
	entry := idle(r, "a")
	var wins atomic.Int32
	var racing sync.WaitGroup
	count := func(_ link.Task, won bool, err error) {
		if assert.NoError(t, err) && won {
			wins.Add(1)
		}
	}
	for i := range 20 {
		racing.Go(func() { count(entry.Apply(link.Claim{Lease: link.Lease{ClaimID: fmt.Sprint(i)}}, time.Now())) })
		racing.Go(func() { count(entry.Apply(link.Retire{Verdict: because(verdict.Surplus)}, time.Now())) })
	}
	racing.Wait()
	require.EqualValues(t, 1, wins.Load())
}

func TestAClaimOutlivesTheDriver(t *testing.T) {
	dir := t.TempDir()
	r, stop := open(t, dir, roomy)
	first, _, err := idle(r, "a").Apply(link.Claim{Lease: link.Lease{ClaimID: "first"}}, time.Now())
	require.NoError(t, err)
	stop()

	r, _ = open(t, dir, roomy)
	task, granted, err := r.Entry("a").Apply(link.Claim{Lease: link.Lease{ClaimID: "second"}}, time.Now())
	require.NoError(t, err)
	require.False(t, granted)
	require.Equal(t, "first", task.Lease.ClaimID)
	ended, _ := r.Entry("a").End(because(verdict.Released))
	require.Greater(t, ended.Revision, first.Revision)
}

func TestABrokenJournalRefusesClaimsButNotEndings(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "missing")
	r, stop := open(t, dir, roomy)
	refused, ended := idle(r, "refused"), idle(r, "ended")
	_, _, err := refused.Apply(link.Claim{Lease: link.Lease{ClaimID: "claim"}}, time.Now())
	require.Equal(t, wire.Unavailable, wire.CodeOf(err))
	require.Equal(t, link.Idle, refused.Task().State)
	_, changed := ended.End(because(verdict.Released))
	require.True(t, changed)

	require.NoError(t, os.Mkdir(dir, 0o700))
	stop()
	r, _ = open(t, dir, roomy)
	require.Equal(t, link.Idle, r.Entry("refused").Task().State)
	require.Equal(t, link.Ended, r.Entry("ended").Task().State)
}

func TestCutExecutionsFollowTheirRunner(t *testing.T) {
	r, _ := open(t, t.TempDir(), roomy)
	entry := idle(r, "a")
	put(t, entry, "finished", wire.Ended)
	put(t, entry, "cut", wire.Running)
	verdicts := func() (lines []string) {
		for _, record := range entry.Executions() {
			lines = append(lines, record.Verdict.String())
		}
		return append(lines, entry.Task().Verdict.String())
	}

	task, _ := entry.End(because(verdict.Stopped))
	require.False(t, task.Settled)
	require.Error(t, entry.Life().Err())
	require.Equal(t, []string{"exited", "runner_ended (stopped)", "stopped"}, verdicts())
	for _, reason := range []verdict.Reason{verdict.Drained, verdict.Preempted} {
		_, _, err := entry.Settle(Required, because(reason))
		require.NoError(t, err)
		require.Equal(t, []string{"exited", "runner_ended (drained)", "drained"}, verdicts(), "a verdict is refined once")
	}
	first, _, _ := entry.Apply(link.Settle{Why: because(verdict.NodeLost), Override: true}, time.Now())
	again, _, _ := entry.Apply(link.Settle{Why: because(verdict.NodeLost), Override: true}, time.Now())
	require.Equal(t, first, again)
	require.Equal(t, []string{"exited", "runner_ended (node_lost)", "node_lost"}, verdicts())
}

func TestEndingsAreBounded(t *testing.T) {
	dir, retention := t.TempDir(), Retention{Age: time.Hour, Count: 2}
	r, stop := open(t, dir, retention)
	idle(r, "living")
	for _, id := range []string{"a", "b", "c"} {
		entry := idle(r, id)
		for i := range 3 {
			put(t, entry, fmt.Sprint(i), wire.Ended)
		}
		entry.End(because(verdict.Released))
	}
	stop()

	r, _ = open(t, dir, roomy)
	require.Nil(t, r.Entry("a"))
	require.Empty(t, r.Entry("b").Executions())
	require.Len(t, r.Entry("c").Executions(), 3)
	r.Expire(time.Now().Add(2 * time.Hour))
	require.Equal(t, []*journal.Task{new(r.Entry("living").Task())}, r.Contents().Tasks)
	require.Empty(t, r.Contents().Executions)
}

func TestExecutionsAreBounded(t *testing.T) {
	r, _ := open(t, t.TempDir(), roomy)
	entry := idle(r, "a")
	put(t, entry, "oldest", wire.Running)
	put(t, entry, "ended", wire.Ended)
	for i := range MaxExecutions - 1 {
		put(t, entry, fmt.Sprint(i), wire.Prepared)
	}
	require.Len(t, r.Describe("oldest"), 1)
	require.Empty(t, r.Describe("ended"))
	_, err := entry.PutExecution(journal.Execution{Execution: link.Execution{ID: "one more"}})
	require.Equal(t, wire.TooMany, wire.CodeOf(err))
}

func TestSnapshotHasTheLivingTheUnsettledAndTheNewest(t *testing.T) {
	r, _ := open(t, t.TempDir(), roomy)
	idle(r, "unsettled").End(because(verdict.Stopped))
	want := []string{"unsettled"}
	for i := range snapshotEndings + 1 {
		idle(r, fmt.Sprint(i)).End(because(verdict.Released))
		if i > 0 {
			want = append(want, fmt.Sprint(i))
		}
	}
	idle(r, "living")

	snapshot := r.Subscribe(nil).Snapshot
	require.NotNil(t, snapshot[0].Node)
	require.True(t, snapshot[len(snapshot)-1].Synced)
	var got []string
	for _, report := range snapshot[1 : len(snapshot)-1] {
		got = append(got, report.Task.ID)
	}
	require.Equal(t, append(want, "living"), got)
}

func TestAFeedThatOverflowsIsClosedAlone(t *testing.T) {
	r, _ := open(t, t.TempDir(), roomy)
	feed, other := r.Subscribe(nil), r.Subscribe(nil)
	for i := range feedLength + 10 {
		node := link.Node{Hostname: fmt.Sprint(i)}
		r.SetNode(node)
		require.Equal(t, link.Report{Node: &node}, <-other.Changes)
	}
	count := 0
	for range feed.Changes {
		count++
	}
	require.Equal(t, feedLength, count)
}
