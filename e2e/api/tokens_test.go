package api_test

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/e2e/internal/callers"
)

// as returns the user with a named token, for the methods of its Client.
func (u user) as(name string) user {
	u.Client = callers.As(name, u.Client)
	return u
}

func TestEveryRouteKeepsCallersApart(t *testing.T) {
	admin := connect(t)
	admin.common()
	owner := admin.as(callers.Owner)
	walk := callers.Walk{T: t, Via: admin.Client, StrangersRunner: admin.as(callers.Stranger).runner().id}
	owners := callers.Acquire(t, owner.Client).WithSnapshot(t, owner.Client)
	walk.AsOthers(owners)
	owners.RequireIntact(t, owner.Client)

	record, err := admin.Runner(admin.ctx, owners.Runner.ID)
	require.NoError(t, err)
	require.Equal(t, callers.Owner, record.Caller)
	for _, path := range []string{"/blobs/" + owners.Blob, "/snapshots/" + owners.Snapshot} {
		require.Equal(t, http.StatusNotFound, admin.call("GET", path, "").status)
		require.Equal(t, http.StatusOK, admin.call("GET", path+"?caller="+callers.Owner, "").status)
	}

	idle, err := admin.Runner(admin.ctx, admin.awaitIdle(admin.environment(spec(cluster.ImageBusybox, 1)), 1)[0])
	require.NoError(t, err)
	unclaimed := owners
	unclaimed.Runner = idle.Task
	walk.AsOthers(unclaimed)

	walk.AsOwner(owners)
	_, err = owner.ReadFile(owner.ctx, owners.Runner.ID, "file")
	requireRefusal(t, err, http.StatusGone, "released")
	walk.AsOthers(owners)
}

func TestKeysListsAndEventsArePerCaller(t *testing.T) {
	admin := connect(t)
	labels := client.Labels{"test": rand.Text()}
	request := client.ClaimRequest{EnvironmentID: admin.common(), Labels: labels, IdempotencyKey: labels["test"]}
	a, b := admin.as(callers.Owner).claim(request), admin.as(callers.Neighbour).claim(request)
	request.InactivityTimeout = 600 // a key that was shared would now be a 422
	admins := admin.claim(request)
	require.Equal(t, admins.id, admin.claim(request).id)
	request.InactivityTimeout = 0
	for _, r := range []runner{a, b} {
		require.Equal(t, r.id, r.claim(request).id)
		require.Equal(t, []string{r.id}, r.ids(client.RunnerFilter{Labels: labels}))
	}
	require.ElementsMatch(t, []string{a.id, b.id, admins.id}, admin.ids(client.RunnerFilter{Labels: labels}))
	require.Equal(t, []string{b.id}, admin.ids(client.RunnerFilter{Labels: labels, Caller: callers.Neighbour}))

	for _, r := range []runner{a, b, admins, a, b} {
		r.shell("true")
	}
	require.NoError(t, a.Release(a.ctx, a.id))
	require.NoError(t, b.Release(b.ctx, b.id))
	// eventsOf returns the ids of a runner's events, up to its end.
	eventsOf := func(r runner, name, after string) (ids []string) {
		for event, err := range r.Events(r.ctx, after) {
			require.NoError(t, err)
			require.Equal(t, name, event.Caller)
			if event.RunnerID == r.id {
				ids = append(ids, event.ID)
				require.False(t, event.AfterGap && len(ids) > 1, "another's events are no gap")
			}
			if event.Subject == r.id {
				break
			}
		}
		return ids
	}
	ofA, ofB := eventsOf(a, callers.Owner, client.FromOldest), eventsOf(b, callers.Neighbour, client.FromOldest)
	require.Len(t, ofB, 3)
	require.Equal(t, ofB[1:], eventsOf(b, callers.Neighbour, ofB[0]))
	require.Contains(t, eventsOf(b, callers.Neighbour, ofA[0]), ofB[2])
}

func TestAClientSeesItsOwnEnvironmentsAndCounts(t *testing.T) {
	admin := connect(t)
	admin.common()
	environment := admin.environment(spec(cluster.ImageBusybox, 0))
	admin.as(callers.Owner).claim(client.ClaimRequest{EnvironmentID: environment})
	for name, used := range map[string]int{callers.Owner: 1, callers.Limited: 0, callers.Observer: 1} {
		statistics, err := admin.as(name).Statistics(admin.ctx)
		require.NoError(t, err)
		require.Contains(t, statistics, environment)
		require.Equal(t, used, statistics[environment].UsedRunners, name)
	}
	status, err := admin.as(callers.Stranger).Status(admin.ctx)
	require.NoError(t, err)
	require.Equal(t, callers.Stranger, status.Caller.Name)
	require.Len(t, status.Environments, 1)
	require.Empty(t, status.Nodes)
}

func TestCallersShareNoBlob(t *testing.T) {
	admin := connect(t)
	var files []os.FileInfo
	content := bytes.Repeat([]byte(rand.Text()), 20_000)
	digest := client.Digest(content)
	for _, name := range []string{callers.Owner, callers.Neighbour} {
		put := admin.call("PUT", "/blobs/"+digest, string(content), "Poseidon-Token", callers.Secret(name), "Content-Type", "application/octet-stream")
		require.Equal(t, http.StatusCreated, put.status, "a 204 would tell of the other's")
		admin.common()
		admin.as(name).runner().copy(client.File{Path: "in", Blob: digest})
		cached, err := os.Stat(admin.cached(digest) + "." + name)
		require.NoError(t, err)
		files = append(files, cached)
	}
	require.False(t, os.SameFile(files[0], files[1]))
	require.NoError(t, admin.as(callers.Neighbour).DeleteBlob(admin.ctx, digest))
	_, err := admin.as(callers.Owner).BlobSize(admin.ctx, digest)
	require.NoError(t, err)
}

func TestTheSnapshotThatARunnerLeavesIsItsOwners(t *testing.T) {
	admin := connect(t)
	r := admin.as(callers.Owner).claim(client.ClaimRequest{EnvironmentID: admin.common(), SnapshotOnEnd: true, InactivityTimeout: 1})
	var id string
	cluster.Eventually(t, func(t *assert.CollectT) {
		record, err := r.Runner(r.ctx, r.id)
		require.NoError(t, err)
		id = record.SnapshotID
		require.NotEmpty(t, id)
	})
	_, err := r.Snapshot(r.ctx, id)
	require.NoError(t, err)
	neighbour := admin.as(callers.Neighbour)
	_, err = neighbour.Snapshot(r.ctx, id)
	require.Equal(t, http.StatusNotFound, client.StatusOf(err))
	require.Equal(t, &client.Error{Status: http.StatusGone, Message: `runner "` + r.id + `" is unknown`}, neighbour.Release(r.ctx, r.id))
}

func TestAnAdminWhoNamesACallerMixesNoOwners(t *testing.T) {
	admin := connect(t)
	owner := admin.as(callers.Owner).claim(client.ClaimRequest{EnvironmentID: admin.common()})
	const ofOwner = "?caller=" + callers.Owner
	var snapshot client.Snapshot
	require.NoError(t, json.Unmarshal([]byte(admin.call("POST", "/runners/"+owner.id+"/snapshots"+ofOwner, "{}").body), &snapshot))
	_, err := owner.Snapshot(owner.ctx, snapshot.ID)
	require.NoError(t, err)
	_, err = admin.Snapshot(admin.ctx, snapshot.ID)
	require.Equal(t, http.StatusNotFound, client.StatusOf(err))

	var fork client.Claim
	require.NoError(t, json.Unmarshal([]byte(admin.call("POST", "/runners"+ofOwner, `{"snapshotId": "`+snapshot.ID+`"}`).body), &fork))
	requireRefusal(t, owner.Release(owner.ctx, fork.RunnerID), http.StatusGone, "is unknown")
	require.NoError(t, admin.Release(admin.ctx, fork.RunnerID))

	for path, body := range map[string]string{
		"/runners": `{"executionEnvironmentId": 1}`, "/run": `{"executionEnvironmentId": 1, "steps": [{"command": "true"}]}`,
	} {
		refused := admin.call("POST", path+ofOwner, body)
		require.Equal(t, http.StatusBadRequest, refused.status, "the runner would not be that caller's")
		require.Contains(t, refused.body, "caller: ")
	}
}

// stalledEnvironment returns one for which no node has room, until it is mended.
func (u user) stalledEnvironment() (id int, mend func()) {
	huge := spec(cluster.ImageBusybox, 0)
	huge.CPULimit = 90_000
	id = u.environment(huge)
	return id, func() { u.put(id, spec(cluster.ImageBusybox, 0)) }
}

func runTrue(environment int) client.RunRequest {
	return client.RunRequest{EnvironmentID: environment, Steps: []client.Step{{Program: client.Program{Command: "true"}}}}
}

// startRun leaves a run to the group.
func (u user) startRun(runs *sync.WaitGroup, environment int) {
	runs.Go(func() {
		_, err := u.Run(u.ctx, runTrue(environment))
		assert.NoError(u.t, err)
	})
}

func requireOverQuota(t *testing.T, err error, quota client.Quota) {
	t.Helper()
	requireRefusal(t, err, http.StatusTooManyRequests, "token "+callers.Limited)
	require.ErrorContains(t, err, string(quota))
	var refusal *client.Error
	require.ErrorAs(t, err, &refusal)
	require.Equal(t, quota, refusal.Quota)
}

func TestQuotas(t *testing.T) {
	admin := connect(t)
	limited, keyed := admin.as(callers.Limited), client.ClaimRequest{EnvironmentID: admin.common(), IdempotencyKey: "within the quota"}
	first, second := limited.claim(keyed), limited.runner()
	stalled, mend := admin.stalledEnvironment()
	var waiting sync.WaitGroup
	limited.startRun(&waiting, stalled)
	limited.awaitWaiting(stalled, 1)

	_, err := limited.Claim(limited.ctx, client.ClaimRequest{EnvironmentID: admin.common()})
	requireOverQuota(t, err, client.QuotaRunners)
	_, err = limited.Run(limited.ctx, runTrue(admin.common()))
	requireOverQuota(t, err, client.QuotaRunners)
	require.Equal(t, first.id, limited.claim(keyed).id, "a repetition is no further runner")
	metrics := admin.metricsAs(callers.Observer, http.StatusOK)
	require.Contains(t, metrics, `nereus_caller_runners{caller="limited"} 2`)
	require.Contains(t, metrics, `nereus_caller_claims_total{caller="limited",result="over_quota"} 2`)

	mend()
	waiting.Wait()
	for range 3 { // each has made room for the next by the time of its answer
		_, err = limited.Run(limited.ctx, runTrue(admin.common()))
		require.NoError(t, err)
	}

	const half = callers.MaxStoreMB << 19
	stored := limited.putNoise(half + 1)
	requireOverQuota(t, limited.PutBlob(limited.ctx, "sha256:"+sum(t, noise(half)), noise(half)), client.QuotaStore)
	second.shell("head -c 600000 /dev/urandom >large")
	_, err = limited.CreateSnapshot(limited.ctx, second.id, client.SnapshotRequest{})
	requireOverQuota(t, err, client.QuotaStore)
	admin.as(callers.Owner).putNoise(half)
	require.NoError(t, limited.DeleteBlob(limited.ctx, stored))
	_, err = limited.CreateSnapshot(limited.ctx, second.id, client.SnapshotRequest{})
	require.NoError(t, err)
}

func TestAClaimDoesNotWaitBehindAnothersQueue(t *testing.T) {
	const queued = 24
	admin := connect(t)
	environment, mend := admin.stalledEnvironment()
	var runs sync.WaitGroup
	for range queued {
		admin.startRun(&runs, environment)
	}
	admin.awaitWaiting(environment, queued)
	admin.as(callers.Owner).startRun(&runs, environment)
	admin.awaitWaiting(environment, queued+1)
	mend()
	runs.Wait()

	served, err := admin.AllRunners(admin.ctx, client.RunnerFilter{EnvironmentID: &environment})
	require.NoError(t, err)
	served = slices.DeleteFunc(served, func(r client.Runner) bool { return r.Caller == "" })
	require.Len(t, served, queued+1)
	slices.SortFunc(served, func(a, b client.Runner) int { return a.Claimed.Compare(b.Claimed) })
	// It gets the second offer, but a node starts up to 8 runners at once, and may grant them in any order.
	require.True(t, slices.ContainsFunc(served[:queued/2], func(r client.Runner) bool { return r.Caller == callers.Owner }))
}

func (u user) metricsAs(name string, status int) string {
	u.t.Helper()
	request, err := http.NewRequestWithContext(u.ctx, http.MethodGet, u.Address()+"/metrics", nil)
	require.NoError(u.t, err)
	request.Header.Set("Authorization", "Bearer "+callers.Secret(name))
	response, err := http.DefaultClient.Do(request)
	require.NoError(u.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(u.t, err)
	require.Equal(u.t, status, response.StatusCode, "%s", text)
	return string(text)
}

func TestLogsAndMetricsHaveNamesAndNoSecrets(t *testing.T) {
	admin := connect(t)
	admin.common()
	r, command := admin.as(callers.Owner).runner(), ": "+rand.Text()
	r.shell(command)
	require.NoError(t, r.Release(r.ctx, r.id))
	admin.metricsAs(callers.Owner, http.StatusForbidden)
	admin.metricsAs("nobody", http.StatusUnauthorized)
	cluster.Eventually(t, func(t *assert.CollectT) {
		assert.Regexp(t, "runner ended: runner_id="+r.id+".* caller="+callers.Owner, admin.cluster.Coordinator.Log())
	})
	metrics := admin.metricsAs(callers.Observer, http.StatusOK)
	require.Contains(t, metrics, `nereus_caller_execution_seconds_total{caller="course-a"}`)
	for _, text := range []string{r.id, command, callers.Secret("")} {
		require.NotContains(t, metrics, text)
	}
	require.NotContains(t, admin.cluster.Coordinator.Log()+admin.cluster.Nodes[0].Agent.Log(), callers.Secret(""))
}
