package api_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/shared/verdict"
)

func (r runner) snapshot(request client.SnapshotRequest) client.Snapshot {
	r.t.Helper()
	snapshot, err := r.CreateSnapshot(r.ctx, r.id, request)
	require.NoError(r.t, err)
	return snapshot
}

func forkOf(from client.Snapshot) client.ClaimRequest {
	return client.ClaimRequest{EnvironmentID: from.EnvironmentID, SnapshotID: from.ID}
}

func (r runner) asRoot(command string) string {
	r.t.Helper()
	request := piped(command)
	request.Privileged = true
	result := r.exec(request)
	require.Equal(r.t, "exited 0", result.Verdict.String(), result.Stderr)
	return result.Stdout
}

// requireNoFork checks that a claim, also with a key, and a run are refused, and that they leave no runner claimed.
func (u user) requireNoFork(request client.ClaimRequest, status int, words ...string) {
	u.t.Helper()
	claimed := client.RunnerFilter{EnvironmentID: &request.EnvironmentID, State: client.Claimed}
	before := u.ids(claimed)
	_, claimErr := u.Claim(u.ctx, request)
	request.IdempotencyKey = uuid.NewString()
	_, keyedErr := u.Claim(u.ctx, request)
	_, retryErr := u.Claim(u.ctx, request)
	_, runErr := u.Run(u.ctx, client.RunRequest{EnvironmentID: request.EnvironmentID, SnapshotID: request.SnapshotID, Steps: []client.Step{step("true", "")}})
	for _, err := range []error{claimErr, keyedErr, retryErr, runErr} {
		for _, word := range append(words, "snapshotId: ") {
			requireRefusal(u.t, err, status, word)
		}
	}
	require.Equal(u.t, before, u.ids(claimed))
}

func TestForksHaveTheFilesOfTheirSnapshot(t *testing.T) {
	parent := connect(t).runner()
	parent.shell(`mkdir -m 750 dir && echo one >dir/.hidden && ln dir/.hidden hard && ln -s dir soft && touch -d @1000.5 hard && (sleep 705 &>/dev/null &)`)
	parent.asRoot(`rm /etc/debian_version && rm -r /etc/apt && mkdir /etc/apt && install -o nobody -m 4711 /bin/true /opt/program`)
	const describe = `find /workspace /opt /etc/apt -mindepth 1 -printf '%p %y %u:%g %m %n %T@ %l\n' | sort; cat hard; test ! -e /etc/debian_version`
	want := parent.asRoot(describe)
	began := time.Now()
	first := parent.snapshot(client.SnapshotRequest{})
	parent.shell("echo later >hard; pgrep -fx 'sleep 705'")

	parent.test("its record says what it is of", func(t *testing.T, r runner) {
		require.Equal(t, []string{r.id, cluster.ImageDebian}, []string{first.RunnerID, first.Image})
		require.Equal(t, commonEnvironment, first.EnvironmentID)
		require.WithinRange(t, first.Created, began, time.Now())
		require.Equal(t, 7*24*time.Hour, first.Expires.Sub(first.Created))
	})
	parent.test("many fork at once, and none sees another's changes", func(t *testing.T, r runner) {
		ids := make([]string, 6)
		var claims errgroup.Group
		for i := range ids {
			claims.Go(func() error {
				claim, err := r.Claim(r.ctx, forkOf(first))
				ids[i] = claim.RunnerID
				return err
			})
		}
		require.NoError(t, claims.Wait())
		for _, id := range ids {
			fork := runner{r.user, id}
			require.Equal(t, want, fork.asRoot(describe))
			require.Equal(t, "one\nmine\n", fork.shell("! pgrep -fx 'sleep 705' && echo mine >>hard && cat hard"))
			require.NoError(t, r.Release(r.ctx, id))
		}
	})
	parent.test("a run needs no environment, and its isolated steps see the files", func(t *testing.T, r runner) {
		steps := `[{"command": "cat hard"}, {"command": "cat soft/.hidden", "isolation": "fork"}, {"command": "test -e hard", "isolation": "fresh"}]`
		got := r.call("POST", "/run", fmt.Sprintf(`{"snapshotId": %q, "steps": %s}`, first.ID, steps))
		require.Equal(t, http.StatusOK, got.status, got.body)
		require.Regexp(t, `(?s)"one\\n".*"one\\n".*"exitCode":1`, got.body)
		require.NotContains(t, got.body, "warnings")
	})
	parent.test("each generation stands alone", func(t *testing.T, r runner) {
		from := first
		for depth := range 5 {
			fork := r.claim(forkOf(from))
			require.NoError(t, r.DeleteSnapshot(r.ctx, from.ID))
			fork.shell(fmt.Sprintf("echo %d >>hard && touch only%d && rm -f only%d", depth, depth, depth-1))
			from = fork.snapshot(client.SnapshotRequest{})
			require.NoError(t, r.Release(r.ctx, fork.id))
		}
		require.Equal(t, "one\n0\n1\n2\n3\n4\nonly4\n", r.claim(forkOf(from)).shell("cat hard; ls only*; test ! -e /etc/debian_version"))
	})
}

func TestSnapshotRoutes(t *testing.T) {
	u := connect(t)
	r := u.claim(client.ClaimRequest{EnvironmentID: u.environment(spec(cluster.ImageBusybox, 1))})
	r.copy(file("a", "first"))
	labels := client.Labels{"of": r.id, "try": "1"}
	labelled, plain := r.snapshot(client.SnapshotRequest{Labels: labels}), r.snapshot(client.SnapshotRequest{ExpiresIn: 3600})
	list := func(r runner, filter client.SnapshotFilter) []client.Snapshot {
		snapshots, err := r.AllSnapshots(r.ctx, filter)
		require.NoError(r.t, err)
		return snapshots
	}

	r.test("they are read, and listed by each filter", func(t *testing.T, r runner) {
		found, err := r.Snapshot(r.ctx, labelled.ID)
		require.NoError(t, err)
		require.Equal(t, labelled, found)
		require.Equal(t, labels, found.Labels)
		require.Equal(t, time.Hour, plain.Expires.Sub(plain.Created))
		both := []client.Snapshot{labelled, plain}
		slices.SortFunc(both, func(a, b client.Snapshot) int { return strings.Compare(a.ID, b.ID) })
		require.Equal(t, both, list(r, client.SnapshotFilter{RunnerID: r.id, Limit: 1}))
		require.Equal(t, both, list(r, client.SnapshotFilter{EnvironmentID: &plain.EnvironmentID}))
		require.Equal(t, []client.Snapshot{labelled}, list(r, client.SnapshotFilter{Labels: labels}))
		require.JSONEq(t, `{"snapshots": []}`, r.call("GET", "/snapshots?runnerId=none", "").body)
	})
	r.test("bad input is named", func(t *testing.T, r runner) {
		for _, tc := range []struct {
			method, path, body string
			status             int
			want               string
		}{
			{"POST", r.path() + "/snapshots", `{"expiresIn": -1}`, 400, "expiresIn: "},
			{"POST", r.path() + "/snapshots", `{"labels": {"": "a"}}`, 400, "labels: "},
			{"POST", "/runners/none/snapshots", "", 410, "is unknown"},
			{"GET", "/snapshots?limit=1001", "", 400, "limit: "},
			{"GET", "/snapshots/..%2Fblobs", "", 404, "no such snapshot"},
			{"POST", "/runners", `{"executionEnvironmentId": 1, "snapshotId": ""}`, 400, "snapshotId: is empty"},
			{"POST", "/runners", `{"executionEnvironmentId": 1, "keepAlive": "always"}`, 400, "keepAlive: want execution"},
			{"POST", "/runners", `{"executionEnvironmentId": 99, "snapshotId": "` + plain.ID + `"}`, 404, "executionEnvironmentId: "},
		} {
			got := r.call(tc.method, tc.path, tc.body)
			require.Equal(t, tc.status, got.status, "%s %s: %s", tc.method, tc.path, got.body)
			require.Contains(t, got.body, tc.want)
		}
	})
	r.test("a key gives one snapshot and one fork, also once the snapshot is gone", func(t *testing.T, r runner) {
		request := client.SnapshotRequest{IdempotencyKey: uuid.NewString()}
		first := r.snapshot(request)
		r.copy(file("a", "second"))
		require.Equal(t, first, r.snapshot(request))
		request.ExpiresIn = 60
		_, err := r.CreateSnapshot(r.ctx, r.id, request)
		requireRefusal(t, err, http.StatusUnprocessableEntity, "different request")

		claim := forkOf(first)
		claim.IdempotencyKey = uuid.NewString()
		fork := r.claim(claim)
		fork.copy(file("b", "the fork's"))
		require.Equal(t, fork.id, r.claim(claim).id)
		require.NoError(t, r.DeleteSnapshot(r.ctx, first.ID))
		require.Equal(t, fork.id, r.claim(claim).id)
		require.Equal(t, "first the fork's", fork.read("a")+" "+fork.read("b"))
	})
	r.test("one that is deleted or has expired is gone, though the node has it", func(t *testing.T, r runner) {
		brief := r.snapshot(client.SnapshotRequest{ExpiresIn: 1})
		r.claim(forkOf(plain))
		require.NoError(t, r.DeleteSnapshot(r.ctx, plain.ID))
		cluster.Eventually(t, func(t *assert.CollectT) {
			_, err := r.Snapshot(r.ctx, brief.ID)
			requireRefusal(t, err, http.StatusNotFound, "no such snapshot")
		})
		for _, gone := range []client.Snapshot{plain, brief} {
			r.requireNoFork(forkOf(gone), http.StatusNotFound, gone.ID)
			requireRefusal(t, r.DeleteSnapshot(r.ctx, gone.ID), http.StatusNotFound, "no such snapshot")
		}
		require.Equal(t, []client.Snapshot{labelled}, list(r, client.SnapshotFilter{RunnerID: r.id}))
	})
}

func TestAForkThatCannotHaveItsFilesIsRefused(t *testing.T) {
	u := connect(t)
	environment := spec(cluster.ImageBusybox, 1)
	id := u.environment(environment)
	r := u.claim(client.ClaimRequest{EnvironmentID: id})
	r.shell("head -c 5000000 /dev/urandom >large")
	from := r.snapshot(client.SnapshotRequest{})

	r.test("damage in the store, until that is mended", func(t *testing.T, r runner) {
		layers, err := filepath.Glob(filepath.Join(r.cluster.Dir, "store", "v1", "layers", "*", from.ID+".*"))
		require.NoError(t, err)
		require.Len(t, layers, 1)
		whole, err := os.ReadFile(layers[0])
		require.NoError(t, err)
		for _, damaged := range [][]byte{whole[1:], append(slices.Clone(whole[1:]), 0), nil} {
			require.NoError(t, os.WriteFile(layers[0], damaged, 0o600))
			r.requireNoFork(forkOf(from), http.StatusInternalServerError, "damaged", from.ID)
		}
		require.NoError(t, os.WriteFile(layers[0], whole, 0o600))
		require.Equal(t, r.shell("md5sum large"), r.claim(forkOf(from)).shell("md5sum large"))
	})
	r.test("a smaller disk", func(_ *testing.T, r runner) {
		small := environment
		small.DiskLimit = new(2)
		r.put(id, small)
		r.requireNoFork(forkOf(from), http.StatusRequestEntityTooLarge, "2 MB")
	})
	r.test("another image", func(t *testing.T, r runner) {
		r.put(id, spec(cluster.ImageDebian, 1))
		present := r.claim(client.ClaimRequest{EnvironmentID: id}).snapshot(client.SnapshotRequest{})
		r.requireNoFork(forkOf(from), http.StatusConflict, cluster.ImageBusybox, from.ImageDigest, cluster.ImageDebian, present.ImageDigest)
	})
	r.test("but the same image under another name will do", func(t *testing.T, r runner) {
		const alias = "nereus-local/busybox:alias"
		r.cluster.MustDocker(t, "tag", cluster.ImageBusybox, alias)
		t.Cleanup(func() { r.cluster.MustDocker(t, "rmi", alias) })
		fork := r.claim(client.ClaimRequest{EnvironmentID: r.environment(spec(alias, 0)), SnapshotID: from.ID})
		require.Equal(t, r.shell("md5sum large"), fork.shell("md5sum large"))
	})
}

// awaitFinalSnapshot waits until the runner has ended, and its snapshot is stored or given up.
func (r runner) awaitFinalSnapshot() (final client.FinalSnapshot) {
	r.t.Helper()
	cluster.Eventually(r.t, func(t *assert.CollectT) {
		record, err := r.Runner(r.ctx, r.id)
		require.NoError(t, err)
		final = record.FinalSnapshot
		require.NotEmpty(t, final.SnapshotID+final.SnapshotError, "%+v", record)
	})
	return final
}

func TestAnInactiveRunnerLeavesASnapshot(t *testing.T) {
	u := connect(t)
	labels := client.Labels{"learner": "17"}
	request := client.ClaimRequest{EnvironmentID: u.common(), SnapshotOnEnd: true, Labels: labels}
	r, released := u.claim(request), u.claim(request)
	r.copy(file("work", "unsaved"))
	require.Equal(t, http.StatusNoContent, r.call("PATCH", r.path(), `{"inactivityTimeout": 1}`).status)
	final := r.awaitFinalSnapshot()
	require.Equal(t, verdict.Inactive, r.awaitEnd().Reason)
	snapshot, err := r.Snapshot(r.ctx, final.SnapshotID)
	require.NoError(t, err, final.SnapshotError)
	require.Equal(t, labels, snapshot.Labels)
	require.Equal(t, "unsaved", r.claim(forkOf(snapshot)).read("work"))

	r.test("each route's 410 names it", func(t *testing.T, r runner) {
		const body = `{"command": "true", "inactivityTimeout": 1, "signal": "SIGTERM", "steps": [{"command": "true"}], "delete": ["a"]}`
		handshake := []string{"Connection", "Upgrade", "Upgrade", "websocket", "Sec-WebSocket-Version", "13", "Sec-WebSocket-Key", "AAAAAAAAAAAAAAAAAAAAAA=="}
		// A record outlives its runner, so these answer from it.
		ofRecord := []string{"getRunner", "getExecution"}
		for path, item := range contract.document.Paths.Map() {
			for method, operation := range item.Operations() {
				if !strings.Contains(path, "{runnerId}") || slices.Contains(ofRecord, operation.OperationID) {
					continue
				}
				target := strings.NewReplacer("{runnerId}", r.id, "{executionId}", "e").Replace(path) + "?path=a&executionID=e"
				got := r.call(method, target, body, handshake...)
				assert.Equal(t, http.StatusGone, got.status, "%s: %s", operation.OperationID, got.body)
				assert.Contains(t, got.body, fmt.Sprintf(`"snapshotId":%q`, snapshot.ID), operation.OperationID)
			}
		}
		lookup, err := r.Lookup(r.ctx, r.id)
		require.NoError(t, err)
		require.Equal(t, final, lookup.Runners[0].FinalSnapshot)
	})
	released.test("a released one says why it has left none", func(t *testing.T, r runner) {
		require.NoError(t, r.Release(r.ctx, r.id))
		err := r.Release(r.ctx, r.id)
		requireRefusal(t, err, http.StatusGone, "it has left no snapshot")
		require.Contains(t, client.FinalSnapshotOf(err).SnapshotError, "released")
		require.Equal(t, client.FinalSnapshotOf(err), r.awaitFinalSnapshot())
	})
}

func TestARunningProgramCanCountAsActivity(t *testing.T) {
	u := connect(t)
	busy := u.claim(client.ClaimRequest{EnvironmentID: u.common(), KeepAlive: client.KeepAliveExecution})
	witness := u.runner()
	var programs []string
	// The witness's timer is set later and is longer, so the other's would have fired before it.
	for i, r := range []runner{busy, witness} {
		programs = append(programs, r.prepare(detached("sleep 706")).ExecutionID)
		require.Equal(t, http.StatusNoContent, r.call("PATCH", r.path(), fmt.Sprintf(`{"inactivityTimeout": %d}`, 1+i)).status)
	}
	require.Equal(t, verdict.Inactive, witness.awaitEnd().Reason)
	record, err := busy.Runner(busy.ctx, busy.id)
	require.NoError(t, err)
	require.Equal(t, client.Claimed, record.State)
	require.Equal(t, client.KeepAliveExecution, record.KeepAlive)

	require.Equal(t, http.StatusOK, busy.call("DELETE", busy.path()+"/executions/"+programs[0], "").status)
	require.Equal(t, verdict.Inactive, busy.awaitEnd().Reason)
	require.Equal(t, verdict.Cancelled, busy.awaitVerdict(programs[0]).Reason)
}
