package faults_test

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/e2e/internal/scenes"
	"nereus/shared/verdict"
)

// claimKept returns a marked runner of environment 1 that leaves a snapshot.
func (s scene) claimKept() client.Runner {
	s.T.Helper()
	return s.ClaimWith(client.ClaimRequest{EnvironmentID: 1, SnapshotOnEnd: true})
}

// expire lets a runner end as inactive within a second.
func (s scene) expire(r client.Runner) {
	s.T.Helper()
	s.Must(s.Client.SetInactivityTimeout(s.Ctx, r.ID, 1))
}

// awaitFinal waits until the runner's record and its 410 say the same of its snapshot, and that has the words.
func (s scene) awaitFinal(r client.Runner, words string) (final client.FinalSnapshot) {
	s.T.Helper()
	s.Eventually(func(t *assert.CollectT) {
		record, err := s.Client.Runner(s.Ctx, r.ID)
		require.NoError(t, err)
		final = record.FinalSnapshot
		require.Contains(t, final.DescribeSnapshot(), words)
		_, err = s.Client.ListFiles(s.Ctx, r.ID, client.ListRequest{})
		require.Equal(t, http.StatusGone, client.StatusOf(err), err)
		require.Equal(t, final, client.FinalSnapshotOf(err))
	})
	return final
}

// fork returns a new runner from a snapshot, and checks that it has the mark of the runner whose files those are.
func (s scene) fork(snapshotID string, of client.Runner) client.Runner {
	s.T.Helper()
	claim, err := s.Client.Claim(s.Ctx, client.ClaimRequest{EnvironmentID: of.EnvironmentID, SnapshotID: snapshotID})
	s.Must(err)
	fork := s.Runner(claim.RunnerID)
	require.Equal(s.T, of.ID, s.shell(fork, "cat mine"))
	return fork
}

// leavesItsFiles waits for the snapshot of a runner that ends, and checks that it is the only one, and whole.
func (s scene) leavesItsFiles(r client.Runner) (snapshotID string) {
	s.T.Helper()
	snapshotID = s.awaitFinal(r, "its files are in snapshot").SnapshotID
	s.Release(s.fork(snapshotID, r))
	stored, err := s.Client.AllSnapshots(s.Ctx, client.SnapshotFilter{RunnerID: r.ID})
	s.Must(err)
	require.Len(s.T, stored, 1)
	return snapshotID
}

func (s scene) shell(r client.Runner, command string) string {
	s.T.Helper()
	result, err := s.Client.Exec(s.Ctx, r.ID, client.ExecuteRequest{Program: client.Program{Command: command}, Pipes: true})
	s.Must(err)
	require.Equal(s.T, "exited 0", result.Verdict.String(), result.Stdout+result.Stderr)
	return result.Stdout
}

func (s scene) trySnapshot(r client.Runner) error {
	_, err := s.Client.CreateSnapshot(s.Ctx, r.ID, client.SnapshotRequest{})
	return err
}

func (s scene) requireRefusal(err error, status int, words string) {
	s.T.Helper()
	require.Equal(s.T, status, client.StatusOf(err), err)
	require.ErrorContains(s.T, err, words)
}

// learnersWork commits a program whose test fails, and leaves each kind of change uncommitted. One of them mends the program.
// That also changes the file's size, or Python would take its cached bytecode for an edit within the same second.
const learnersWork = `set -e; git init -q repo; cd repo
echo 'def add(a, b): return a - b' >calc.py
printf 'from calc import add\ndef test_add(): assert add(2, 3) == 5\n' >test_calc.py
printf '__pycache__\n.pytest_cache\n' >.gitignore
echo old >old.txt; echo gone >gone.txt; echo true >run.sh; ln -s calc.py link
git add -A; git -c user.name=learner -c user.email=learner@example.com commit -qm Begin
if pytest -q; then exit 1; fi
sed -i 's/a - b/sum([a, b])/' calc.py; git mv old.txt new.txt; rm gone.txt; chmod +x run.sh; ln -sf new.txt link; echo idea >.notes`

func TestWorkOutlivesADrainOfAllNodes(t *testing.T) {
	play(t, cluster.Options{Nodes: 2, NodeHCL: drainOnShutdown}, func(s scene) {
		environment := scenes.Environment(0)
		environment.MemoryLimit = 128
		s.Put(1, environment)
		r := s.claimKept()
		s.shell(r, learnersWork)
		const state = "cd repo && git status --short && git status && git diff HEAD && git log && git fsck"
		before := s.shell(r, state)
		require.True(t, strings.HasPrefix(before, " M calc.py\n D gone.txt\n M link\nR  old.txt -> new.txt\n M run.sh\n?? .notes\n"), before)

		s.restartAgents(syscall.SIGTERM)
		for _, node := range s.Nodes {
			s.awaitDrained(node)
			s.setEligible(node.ID != r.NodeID, node)
		}
		s.Ends(r, verdict.Drained)

		again := s.fork(s.awaitFinal(r, "its files are in snapshot").SnapshotID, r)
		require.NotEqual(t, r.NodeID, again.NodeID)
		require.Equal(t, before, s.shell(again, state))
		require.Contains(t, s.shell(again, "cd repo && pytest -q"), "1 passed")
		s.Rest(again)
	})
}

func TestSnapshotsWhileStoreOrCoordinatorFail(t *testing.T) {
	options := cluster.Options{Nodes: 1, CoordinatorEnv: []string{"NEREUS_STORE_SIZE_MB=3", "NEREUS_SNAPSHOT_SIZE_MB=2"}}
	play(t, options, func(s scene) {
		s.fill(1, 1)

		s.then("runners end while no coordinator is up", func(s scene) {
			stopped, inactive := s.claimKept(), s.claimKept()
			s.Must(s.Client.SetInactivityTimeout(s.Ctx, inactive.ID, 2))
			s.Must(s.Coordinator.Stop(syscall.SIGKILL))
			s.nomad("alloc", "stop", "-detach", stopped.AllocationID)
			s.Eventually(func(t *assert.CollectT) { assert.True(t, s.RunnerGone(stopped.ID) && s.RunnerGone(inactive.ID)) })
			s.Must(s.Coordinator.Start())
			s.Ends(stopped, verdict.Stopped)
			s.Ends(inactive, verdict.Inactive)
			s.leavesItsFiles(stopped)
			stored := s.leavesItsFiles(inactive)
			s.restartCoordinator()
			require.Equal(s.T, stored, s.leavesItsFiles(inactive))
		})

		s.then("the files pass the size limit", func(s scene) {
			r := s.claimKept()
			s.shell(r, "head -c 2500000 /dev/urandom >large")
			s.requireRefusal(s.trySnapshot(r), http.StatusRequestEntityTooLarge, "snapshot_size_mb is 2")
			s.Works(r)
			s.expire(r)
			require.Contains(s.T, s.awaitFinal(r, "it has left no snapshot").SnapshotError, "2 MB")
		})

		s.then("the store is full", func(s scene) {
			ballast, err := s.Client.StoreBlob(s.Ctx, make([]byte, 2<<20))
			s.Must(err)
			r := s.claimKept()
			s.shell(r, "head -c 1500000 /dev/urandom >large")
			s.requireRefusal(s.trySnapshot(r), http.StatusInsufficientStorage, "store_size_mb of 3")
			s.Works(r)
			s.expire(r)
			s.awaitFinal(r, "but the store is full")
			s.awaitNode(s.Nodes[0], func(t *assert.CollectT, n client.Node) { assert.Equal(t, 1, n.PendingSnapshots) })
			s.Must(s.Client.DeleteBlob(s.Ctx, ballast))
			s.leavesItsFiles(r)
		})

		s.then("the store's folder is away", func(s scene) {
			dir := filepath.Join(s.Dir, "store")
			s.outlastsAnOutage(
				func() { s.Must(errors.Join(os.Rename(dir, dir+".away"), os.WriteFile(dir, nil, 0o600))) },
				func() { s.Must(errors.Join(os.Remove(dir), os.Rename(dir+".away", dir))) },
			)
		})
		s.Rest()
	})
}

// outlastsAnOutage checks that no snapshot is taken for missing or stored while the store is away, and that none is lost.
func (s scene) outlastsAnOutage(begin, end func()) {
	parent, ending := s.Claim(1), s.claimKept()
	stored, err := s.Client.CreateSnapshot(s.Ctx, parent.ID, client.SnapshotRequest{})
	s.Must(err)
	s.Release(s.fork(stored.ID, parent)) // so the node has it

	begin()
	s.expire(ending)
	_, claimErr := s.Client.Claim(s.Ctx, client.ClaimRequest{EnvironmentID: 1, SnapshotID: stored.ID})
	_, readErr := s.Client.Snapshot(s.Ctx, stored.ID)
	_, listErr := s.Client.Snapshots(s.Ctx, client.SnapshotFilter{})
	for _, err := range []error{s.trySnapshot(parent), claimErr, readErr, listErr, s.Client.DeleteSnapshot(s.Ctx, stored.ID)} {
		s.requireRefusal(err, http.StatusServiceUnavailable, "the store is unavailable")
	}
	s.Works(parent)
	s.awaitFinal(ending, "but the store is unavailable")

	end()
	s.leavesItsFiles(ending)
	s.Release(s.fork(stored.ID, parent))
	s.Release(parent)
}
