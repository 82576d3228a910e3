package cli_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/internal/callers"
)

func TestSnapshotCommands(t *testing.T) {
	t.Parallel()
	o := shared(t)
	api, ctx := o.Coordinator.Client, t.Context()
	claim, err := api.Claim(ctx, client.ClaimRequest{EnvironmentID: 1, SnapshotOnEnd: true})
	require.NoError(t, err)
	runner := claim.RunnerID
	require.NoError(t, api.UpdateFiles(ctx, runner, client.FileUpdate{Copy: []client.File{{Path: "work", Content: []byte("kept")}}}))

	printed := o.must("snapshot", "create", runner, "-l", "try=1", "--expires-in", "2h")
	listed := decode[[]client.Snapshot](t, o.must("snapshot", "list", "--runner", runner, "--json"))
	require.Len(t, listed, 1)
	id := listed[0].ID
	require.Equal(t, id+"\n", printed)
	require.Equal(t, 2*time.Hour, listed[0].Expires.Sub(listed[0].Created))
	require.Regexp(t, `^SNAPSHOT .*\n`+id+` +`+runner+` .* try=1\n$`, o.must("snapshot", "list", "-l", "try=1"))
	require.Equal(t, "kept", o.must("run", "--snapshot", id, "--", "cat", "work"))

	o.must("snapshot", "rm", id)
	for code, args := range map[int][]string{1: {"snapshot", "rm", id}, 125: {"run", "-e", debian, "--snapshot", id, "--", "true"}} {
		refused := o.try(args...)
		require.Equal(t, code, refused.code)
		require.Contains(t, refused.stderr, "no such snapshot")
	}

	require.NoError(t, api.SetInactivityTimeout(ctx, runner, 1))
	o.awaits(`its files are in snapshot [0-9a-f-]{36}\n`, "why", runner)
	require.Contains(t, o.try("snapshot", "create", runner).stderr, "has ended: inactive")
}

func TestAnAdminNamesAnothersSnapshot(t *testing.T) {
	t.Parallel()
	o := shared(t)
	api, ctx := client.New(o.Coordinator.URL, callers.Secret(callers.Owner)), t.Context()
	claim, err := api.Claim(ctx, client.ClaimRequest{EnvironmentID: 1})
	require.NoError(t, err)
	require.NoError(t, api.UpdateFiles(ctx, claim.RunnerID, client.FileUpdate{Copy: []client.File{{Path: "work", Content: []byte("theirs")}}}))
	id := strings.TrimSpace(o.must("snapshot", "create", "--caller", callers.Owner, claim.RunnerID))
	require.NoError(t, api.Release(ctx, claim.RunnerID))

	require.Contains(t, o.as(callers.Owner).must("snapshot", "list"), id)
	require.Contains(t, o.must("snapshot", "list", "--caller", callers.Owner), id)
	require.Contains(t, o.try("snapshot", "rm", id).stderr, "no such snapshot")
	require.Contains(t, o.as(callers.Stranger).try("snapshot", "rm", "--caller", callers.Owner, id).stderr, "is no admin")
	require.Equal(t, "theirs", o.must("run", "--snapshot", id, "--caller", callers.Owner, "--", "cat", "work"))
	o.must("snapshot", "rm", "--caller", callers.Owner, id)
	require.NotContains(t, o.as(callers.Owner).must("snapshot", "list"), id)
}
