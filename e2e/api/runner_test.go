package api_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/shared/verdict"
)

func TestEndedRunner(t *testing.T) {
	r := connect(t).runner()
	r.run("exit 3")
	unused := r.prepare(client.Command("true"))
	running := r.start(client.Command("echo ready; sleep 600")).await("ready")
	require.NoError(t, r.Release(r.ctx, r.id))
	require.Equal(t, "error "+client.FailureReleased, running.finish().ending())

	for id, words := range map[string]string{r.id: "released", "1-no-such-runner": "unknown"} {
		refused := func(_ any, err error) { requireRefusal(t, err, http.StatusGone, words) }
		refused(nil, r.Release(r.ctx, id))
		refused(nil, r.SetInactivityTimeout(r.ctx, id, 1))
		refused(nil, r.UpdateFiles(r.ctx, id, client.FileUpdate{Copy: []client.File{file("a", "a")}}))
		refused(nil, r.Upload(r.ctx, id, "a", strings.NewReader("a")))
		refused(r.ListFiles(r.ctx, id, client.ListRequest{}))
		refused(r.ReadFile(r.ctx, id, "a"))
		refused(r.Execute(r.ctx, id, client.Command("true")))
		refused(r.Attach(r.ctx, id, unused.ExecutionID, client.AttachOptions{}))
		refused(r.Output(r.ctx, id, unused.ExecutionID, client.Offsets{}))
		refused(r.Cancel(r.ctx, id, unused.ExecutionID))
	}

	record, err := r.Runner(r.ctx, r.id)
	require.NoError(t, err)
	require.Equal(t, []any{client.Ended, verdict.Released, r.cluster.Nodes[0].ID}, []any{record.State, record.Verdict.Reason, record.NodeID})
	require.NotEmpty(t, record.AllocationID)
	endings := map[string]string{}
	for _, execution := range record.Executions {
		if execution.Command != "true" {
			require.NotNil(t, execution.Verdict, execution.Command)
			endings[execution.Command] = execution.Verdict.String()
		}
	}
	require.Equal(t, map[string]string{"exit 3": "exited 3", "echo ready; sleep 600": "runner_ended (released)"}, endings)
}

func TestKilledContainerIsNoExit(t *testing.T) {
	r := connect(t).runner()
	running := r.start(client.Command("echo ready; sleep 600")).await("ready")
	r.kill()
	require.Equal(t, "error "+client.FailureGeneral, running.finish().ending())
	requireRefusal(t, r.Release(r.ctx, r.id), http.StatusGone, "killed_externally")
}

func TestInactivity(t *testing.T) {
	const timeout = 4
	r := connect(t).runner()
	r.copy(file("a", "a"))
	require.NoError(t, r.SetInactivityTimeout(r.ctx, r.id, timeout))
	for _, use := range []func() error{
		func() error { _, err := r.ListFiles(r.ctx, r.id, client.ListRequest{}); return err },
		func() error { _, err := r.ReadFile(r.ctx, r.id, "a"); return err },
	} {
		began := time.Now()
		cluster.Eventually(t, func(t *assert.CollectT) {
			require.NoError(t, use())
			record, err := r.Runner(r.ctx, r.id)
			require.NoError(t, err)
			require.Greater(t, record.LastActive.Sub(began), (timeout+1)*time.Second, "this use alone has kept it past its timeout")
		})
	}
	busy := r.start(client.Command("while echo busy; do sleep 0.2; done"))
	require.Equal(t, "timeout", busy.finish().ending(), "output is no activity")
	requireRefusal(t, r.Release(r.ctx, r.id), http.StatusGone, "inactive")
}

func TestListByLabelInPages(t *testing.T) {
	u := connect(t)
	environment := u.common()
	var ids []string
	for _, student := range []string{"ada", "bob", "a=b, c"} {
		labels := client.Labels{"course": t.Name(), "student": student}
		ids = append(ids, u.claim(client.ClaimRequest{EnvironmentID: environment, InactivityTimeout: 600, Labels: labels}).id)
	}
	course := client.Labels{"course": t.Name()}
	page, err := u.Runners(u.ctx, client.RunnerFilter{Labels: course, Limit: 2})
	require.NoError(t, err)
	require.Len(t, page.Runners, 2)
	require.Equal(t, 600, page.Runners[0].InactivityTimeout)
	require.Equal(t, slices.Sorted(slices.Values(ids)), u.ids(client.RunnerFilter{Labels: course, Limit: 2, EnvironmentID: &environment}))
	require.Equal(t, ids[2:], u.ids(client.RunnerFilter{Labels: client.Labels{"course": t.Name(), "student": "a=b, c"}}))
	require.Empty(t, u.ids(client.RunnerFilter{Labels: course, EnvironmentID: new(99)}))

	require.NoError(t, u.Release(u.ctx, ids[0]))
	require.Equal(t, ids[:1], u.ids(client.RunnerFilter{Labels: course, State: client.Ended}))
	require.ElementsMatch(t, ids[1:], u.ids(client.RunnerFilter{Labels: course, State: client.Claimed}))
}
