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

// listener announces endings as a coordinator does that holds none of them in memory.
type listener struct{ progress link.Progress }

// relink returns what the opening of a new link makes it announce.
func (l *listener) relink(r *Roster, within time.Duration) (announced []string) {
	feed := r.Subscribe(l.progress.Resume(within))
	r.Unsubscribe(feed)
	reports := feed.Snapshot
	for _, report := range reports {
		switch {
		case report.Gap:
			announced = append(announced, "gap")
		case report.Task != nil && report.Task.State == link.Ended && !l.progress.HadTask(*report.Task):
			announced = append(announced, "task "+report.Task.ID)
		case report.Execution != nil && l.progress.NoteExecution(*report.Execution):
			announced = append(announced, report.Execution.ID)
		}
	}
	for _, report := range reports {
		if report.Task != nil {
			l.progress.NoteTask(*report.Task)
		}
	}
	return announced
}

func TestMissedEndingsComeLateAndOnce(t *testing.T) {
	dir := t.TempDir()
	r, stop := open(t, dir, roomy)
	var first, second listener
	a, b := idle(r, "a"), idle(r, "b")
	put(t, a, "seen", wire.Ended)
	require.Equal(t, []string{"seen"}, first.relink(r, time.Hour))

	put(t, b, "b1", wire.Ended)
	put(t, a, "a1", wire.Ended)
	put(t, b, "cut", wire.Running)
	b.End(because(verdict.Released))
	want := []string{"task b"}
	for i := range 2 * snapshotEndings {
		idle(r, fmt.Sprint(i)).End(because(verdict.Surplus))
		want = append(want, fmt.Sprint("task ", i))
	}
	stop()

	r, _ = open(t, dir, roomy)
	require.Equal(t, append(want, "b1", "a1", "cut"), first.relink(r, time.Hour))
	require.Empty(t, first.relink(r, time.Hour))
	require.Equal(t, append(want, "seen", "b1", "a1", "cut"), second.relink(r, time.Hour), "each coordinator has its own place")
}

func TestACoordinatorGetsNoExecutionsThatItDidNotAskFor(t *testing.T) {
	r, _ := open(t, t.TempDir(), roomy)
	put(t, idle(r, "a"), "old", wire.Ended)
	require.Empty(t, new(listener).relink(r, -time.Second), "it started after the ending")
	snapshot := r.Subscribe(nil).Snapshot
	require.True(t, snapshot[len(snapshot)-1].Synced, "it cannot resume")
}

func TestAGapIsMarkedOnlyWhereEndingsAreGone(t *testing.T) {
	dir := t.TempDir()
	r, stop := open(t, dir, Retention{Age: time.Hour, Count: 1})
	var l listener
	runs := 0
	run := func(count int) {
		for range count {
			runs++
			put(t, r.Entry("a"), fmt.Sprint(runs), wire.Ended)
		}
	}
	idle(r, "a")
	for range 2 {
		run(MaxExecutions)
		announced := l.relink(r, time.Hour)
		require.Len(t, announced, MaxExecutions)
		require.NotContains(t, announced, "gap", "only announced ones were dropped")
	}

	run(MaxExecutions + 1)
	stop()
	r, _ = open(t, dir, Retention{Age: time.Hour, Count: 1})
	require.Equal(t, "gap", l.relink(r, time.Hour)[0])
	require.Empty(t, l.relink(r, time.Hour))

	idle(r, "dropped").End(because(verdict.Surplus))
	idle(r, "kept").End(because(verdict.Surplus))
	require.Equal(t, []string{"task kept", "gap"}, l.relink(r, time.Hour))

	r, _ = open(t, t.TempDir(), roomy)
	require.Equal(t, []string{"gap"}, l.relink(r, time.Hour), "the journal was lost")
	require.Empty(t, new(listener).relink(r, time.Hour), "a new node has lost nothing")
}

func TestDescribeFindsWhatIsKeptAndHoldsNothingElse(t *testing.T) {
	dir, retention := t.TempDir(), Retention{Age: time.Hour, Count: 2}
	r, stop := open(t, dir, retention)
	for _, id := range []string{"a", "b", "c"} {
		entry := r.Add(journal.Task{Task: link.Task{ID: id, AllocID: "alloc-" + id, JobID: "job", State: link.Idle, Created: time.Now()}})
		put(t, entry, "run-"+id, wire.Ended)
		entry.End(because(verdict.Released))
	}
	check := func() {
		for id, want := range map[string]string{"job": "bc", "b": "b", "alloc-b": "b", "run-c": "c", "alloc-a": "", "run-a": "", "other": ""} {
			got := ""
			for _, entry := range r.Describe(id) {
				got += entry.Task().ID
			}
			require.Equal(t, want, got, id)
		}
	}
	check()
	stop()
	r, _ = open(t, dir, retention)
	check()
	r.Expire(time.Now().Add(2 * time.Hour))
	require.Empty(t, r.byOtherID)
}

func BenchmarkDescribeAnUnknownID(b *testing.B) {
	for _, size := range []int{100, 10_000} {
		var contents journal.Contents
		for i := range size {
			id := fmt.Sprint(i)
			contents.Tasks = append(contents.Tasks, &journal.Task{Task: link.Task{ID: id, AllocID: "alloc" + id, JobID: "job" + id}})
			contents.Executions = append(contents.Executions, &journal.Execution{Execution: link.Execution{ID: "run" + id, RunnerID: id}})
		}
		r := New(nil, contents, roomy)
		b.Run(fmt.Sprint(size, " tasks"), func(b *testing.B) {
			for b.Loop() {
				r.Describe("unknown")
			}
		})
	}
}
