// Package callers has the named tokens that tests share, and checks on every route that they are kept apart.
package callers

import (
	"context"
	"crypto/rand"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
)

// The names of the tokens.
const (
	Owner = "course-a"
	// Stranger is kept to environment 1. During a Walk it must claim nothing, as that might be in the slot of an ended runner.
	Stranger  = "course-b"
	Neighbour = "course-c"
	Limited   = "limited"
	Observer  = "prometheus"
)

// The quotas of Limited.
const MaxRunners, MaxStoreMB = 3, 1

// Settings gives a coordinator those tokens.
const Settings = `tokens:
  - {name: course-a, token: secret-of-course-a, role: client}
  - {name: course-b, token: secret-of-course-b, role: client, environments: [1]}
  - {name: course-c, token: secret-of-course-c, role: client}
  - {name: limited, token: secret-of-limited, role: client, max_runners: 3, max_store_mb: 1}
  - {name: prometheus, token: secret-of-prometheus, role: observer}
`

// Secret returns that of a token.
func Secret(name string) string { return "secret-of-" + name }

// As returns a client like another, with a named token.
func As(name string, like *client.Client) *client.Client {
	named := client.New(like.Address(), Secret(name))
	named.HTTP = like.HTTP
	return named
}

// private is in the commands, files and labels of Belongings.
const private = "for-its-owner-alone"

// Belongings are the ids of what one caller has.
type Belongings struct {
	Runner                    client.Task
	Execution, Blob, Snapshot string
}

// Acquire claims a runner of environment 1, starts a program in it and stores a blob. Its snapshot is one that does not exist.
func Acquire(t *testing.T, api *client.Client) Belongings {
	t.Helper()
	ctx := t.Context()
	claim, err := api.Claim(ctx, client.ClaimRequest{EnvironmentID: 1, Labels: client.Labels{"label": private}, Wait: new(120.0)})
	require.NoError(t, err)
	t.Cleanup(func() { _ = api.Release(context.WithoutCancel(ctx), claim.RunnerID) })
	require.NoError(t, api.UpdateFiles(ctx, claim.RunnerID, client.FileUpdate{Copy: []client.File{{Path: "file", Content: []byte(private)}}}))
	program, err := api.Execute(ctx, claim.RunnerID, client.ExecuteRequest{Program: client.Program{Command: "echo " + private + "; sleep 900"}, Detached: true})
	require.NoError(t, err)
	blob, err := api.StoreBlob(ctx, []byte(private+rand.Text()))
	require.NoError(t, err)
	runner, err := api.Runner(ctx, claim.RunnerID)
	require.NoError(t, err)
	return Belongings{runner.Task, program.ExecutionID, blob, uuid.NewString()}
}

// WithSnapshot takes one of the runner.
func (b Belongings) WithSnapshot(t *testing.T, api *client.Client) Belongings {
	t.Helper()
	snapshot, err := api.CreateSnapshot(t.Context(), b.Runner.ID, client.SnapshotRequest{Labels: client.Labels{"label": private}})
	require.NoError(t, err)
	b.Snapshot = snapshot.ID
	return b
}

// RequireIntact checks that a caller reaches the runner's file, the running program and the blob.
func (b Belongings) RequireIntact(t *testing.T, api *client.Client) {
	t.Helper()
	content, err := api.ReadFile(t.Context(), b.Runner.ID, "file")
	require.NoError(t, err)
	require.Equal(t, private, string(content))
	program, err := api.Execution(t.Context(), b.Runner.ID, b.Execution)
	require.NoError(t, err)
	require.Nil(t, program.Verdict)
	_, err = api.BlobSize(t.Context(), b.Blob)
	require.NoError(t, err)
}

// ids returns them by the placeholders that stand for them in a request.
func (b Belongings) ids() map[string]string {
	return map[string]string{
		"{runner}": b.Runner.ID, "{allocation}": b.Runner.AllocationID, "{shortAllocation}": b.Runner.AllocationID[:8], "{job}": b.Runner.JobID,
		"{execution}": b.Execution, "{blob}": b.Blob, "{snapshot}": b.Snapshot,
	}
}

// neverExisted returns ids of the same forms and lengths.
func neverExisted(ids map[string]string) map[string]string {
	const last = "0badc0de"
	unknown := map[string]string{}
	for placeholder, id := range ids {
		unknown[placeholder] = id[:len(id)-len(last)] + last
	}
	return unknown
}
