package link

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"nereus/shared/verdict"
	"nereus/shared/wire"
)

func TestEachExecutionIsNewsOnce(t *testing.T) {
	var progress Progress
	for _, step := range []struct {
		name      string
		execution Execution
		isNew     bool
	}{
		{"the first", Execution{RunnerID: "r", ID: "a", Revision: 10}, true},
		{"the same on a second link", Execution{RunnerID: "r", ID: "a", Revision: 10}, false},
		{"its id in another runner", Execution{RunnerID: "s", ID: "a", Revision: 11}, true},
		{"the first, after the driver's crash", Execution{RunnerID: "r", ID: "a", Revision: 12}, false},
		{"one from a driver that cannot resume", Execution{RunnerID: "r", ID: "b"}, true},
	} {
		require.Equal(t, step.isNew, progress.NoteExecution(step.execution), step.name)
	}
	progress.NoteTask(Task{Revision: 7})
	progress.NoteTask(Task{Revision: 5})
	require.Equal(t, &Resume{After: Revisions{Task: 7, Execution: 12}, Within: time.Hour}, progress.Resume(time.Hour))
	require.True(t, progress.HadTask(Task{Revision: 7}))
	require.False(t, progress.HadTask(Task{Revision: 8}))
}

func TestProgressIsBounded(t *testing.T) {
	var progress Progress
	for i := range uint64(3 * recentExecutions) {
		require.True(t, progress.NoteExecution(Execution{ID: fmt.Sprint(i), Revision: i + 1}))
	}
	require.Len(t, progress.recent, recentExecutions)
}

func TestAfterRunner(t *testing.T) {
	stopped := verdict.New(verdict.Stopped, verdict.FromDriver, time.Now(), "asked")
	drained := stopped.Refine(verdict.New(verdict.Drained, verdict.FromNomad, time.Now(), "drain"))
	running := Execution{Phase: wire.Running}
	require.Equal(t, running, running.AfterRunner(nil))

	cut := running.AfterRunner(&stopped)
	require.Equal(t, Execution{Phase: wire.Ended, Verdict: new(stopped.OfExecution())}, cut)
	require.Same(t, cut.Verdict, cut.AfterRunner(&stopped).Verdict)
	require.Equal(t, "runner_ended (drained)", cut.AfterRunner(&drained).Verdict.String())

	exited := Execution{Phase: wire.Ended, Verdict: &verdict.Verdict{Reason: verdict.Exited}}
	require.Equal(t, exited, exited.AfterRunner(&drained))
}
