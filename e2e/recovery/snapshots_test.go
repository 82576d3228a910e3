package recovery_test

import (
	"encoding/binary"
	"net/http"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/e2e/internal/scenes"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

// trap makes whoever opens a file wait, and so holds the driver at a known point of its work.
type trap struct {
	scene
	events *os.File
}

// setTrap takes a pattern, below the driver's folder, for exactly one file or folder.
func (s scene) setTrap(pattern string) trap {
	paths := s.onNode(pattern)
	require.Len(s.T, paths, 1)
	fd, err := unix.FanotifyInit(unix.FAN_CLASS_CONTENT|unix.FAN_CLOEXEC|unix.FAN_NONBLOCK, unix.O_RDONLY|unix.O_CLOEXEC)
	s.Must(err)
	t := trap{s, os.NewFile(uintptr(fd), "trap")}
	s.T.Cleanup(t.open)
	s.Must(unix.FanotifyMark(fd, unix.FAN_MARK_ADD, unix.FAN_OPEN_PERM|unix.FAN_ONDIR, unix.AT_FDCWD, paths[0]))
	return t
}

// trapPacking holds whoever packs a marked runner.
func (s scene) trapPacking(r client.Runner) trap {
	return s.setTrap("rootfs/slots/*/disk/" + r.ID + "/upper/workspace/mine")
}

// await returns once the driver is caught.
func (t trap) await() {
	var event unix.FanotifyEventMetadata
	t.Must(t.events.SetReadDeadline(time.Now().Add(time.Minute)))
	t.Must(binary.Read(t.events, binary.NativeEndian, &event))
	t.Must(unix.Close(int(event.Fd)))
	require.EqualValues(t.T, t.driverPID(), event.Pid)
}

func (t trap) open() { _ = t.events.Close() }

// killDriverInIt leaves the next driver a free way.
func (t trap) killDriverInIt() {
	t.Must(syscall.Kill(t.driverPID(), syscall.SIGKILL))
	t.open()
}

func (s scene) onNode(pattern string) []string {
	paths, err := filepath.Glob(filepath.Join(s.node.DriverDir, pattern))
	s.Must(err)
	return paths
}

const (
	cachedSnapshots  = "snapshots/cache/v1/*/*/files"
	spooledSnapshots = "snapshots/spool/v1/1-*"
)

func (s scene) snapshot(r client.Runner) string {
	s.T.Helper()
	snapshot, err := s.Client.CreateSnapshot(s.Ctx, r.ID, client.SnapshotRequest{})
	s.Must(err)
	return snapshot.ID
}

// fork checks that the new runner has the mark of that one, and gives it its own.
func (s scene) fork(snapshotID string, of client.Runner) client.Runner {
	s.T.Helper()
	claim, err := s.Client.Claim(s.Ctx, client.ClaimRequest{EnvironmentID: 1, SnapshotID: snapshotID})
	s.Must(err)
	fork := s.Runner(claim.RunnerID)
	require.Equal(s.T, of.ID, s.Exec(fork, "cat mine").Stdout)
	s.Must(s.Client.UpdateFiles(s.Ctx, fork.ID, client.FileUpdate{Copy: []client.File{{Path: "mine", Content: []byte(fork.ID)}}}))
	return fork
}

func (s scene) claimToKeep() client.Runner {
	s.T.Helper()
	return s.ClaimWith(client.ClaimRequest{EnvironmentID: 1, SnapshotOnEnd: true})
}

func (s scene) awaitFinalSnapshot(r client.Runner) (final client.FinalSnapshot) {
	s.T.Helper()
	s.Eventually(func(t *assert.CollectT) {
		ended, err := s.Client.Runner(s.Ctx, r.ID)
		require.NoError(t, err)
		final = ended.FinalSnapshot
		require.NotEmpty(t, final.SnapshotID+final.SnapshotError)
	})
	return final
}

func (s scene) leftItsFiles(r client.Runner) {
	s.T.Helper()
	final := s.awaitFinalSnapshot(r)
	require.Empty(s.T, final.SnapshotError)
	s.Release(s.fork(final.SnapshotID, r))
}

func (s scene) inBackground(request func() error) (wait func() error) {
	result := make(chan error, 1)
	go func() { result <- request() }()
	return func() error { return <-result }
}

func TestForksAndSnapshotsWhileTheDriverDies(t *testing.T) {
	playIn(t, link.Direct, cluster.Options{RunnersConfig: "snapshot_cache_mb = 0"}, func(s scene) {
		spec := scenes.Environment(0)
		spec.DiskLimit = new(20)
		s.Put(1, spec)
		parent := s.Claim(1)
		s.Exec(parent, "head -c 15M /dev/zero >large")
		snapshot := s.snapshot(parent)
		fork := s.fork(snapshot, parent)
		take := func() error {
			_, err := s.Client.CreateSnapshot(s.Ctx, parent.ID, client.SnapshotRequest{})
			return err
		}

		s.then("a fork keeps its snapshot and its limit, though the cache has no room", func(s scene) {
			s.killDriver()
			s.Works(fork)
			require.Contains(s.T, s.Exec(fork, "head -c 10M large >more; rm more").Stderr, "No space left on device")
			child := s.fork(s.snapshot(fork), fork)
			require.Equal(s.T, "15728640", s.Exec(child, "printf $(wc -c <large)").Stdout)
			s.Release(child)
		})
		s.then("a fork that is cut short gets another runner", func(s scene) {
			s.killDriver() // the next one trims its cache at once
			s.Eventually(func(t *assert.CollectT) { assert.Len(t, s.onNode(cachedSnapshots), 1) })
			trap := s.setTrap(cachedSnapshots)
			var claim client.Claim
			wait := s.inBackground(func() (err error) {
				claim, err = s.Client.Claim(s.Ctx, client.ClaimRequest{EnvironmentID: 1, SnapshotID: snapshot, IdempotencyKey: "fork"})
				return err
			})
			trap.await()
			trap.killDriverInIt()
			s.Must(wait())
			second := s.Runner(claim.RunnerID)
			require.Equal(s.T, parent.ID, s.Exec(second, "cat mine").Stdout)
			s.Rest(parent, fork, second)
			s.Release(second)
			s.Release(fork)
		})
		s.then("the next driver thaws a runner, and packs it again", func(s scene) {
			trap := s.trapPacking(parent)
			wait := s.inBackground(take)
			trap.await()
			trap.killDriverInIt()
			s.Must(wait())
			s.Works(parent)
			s.Rest(parent)
		})
		s.then("a release does not wait for the packing", func(s scene) {
			trap := s.trapPacking(parent)
			wait := s.inBackground(take)
			trap.await()
			s.Release(parent)
			s.awaitGone(parent)
			trap.open()
			require.Equal(s.T, http.StatusGone, client.StatusOf(wait()))
			s.Rest()
		})
	})
}

// Its forks are runc's, and those of other tests crun's.
func TestTheSnapshotAtARunnersEnd(t *testing.T) {
	playIn(t, link.Direct, cluster.Options{RunnersConfig: "snapshot_spool_mb = 1\noci_runtime = \"runc\""}, func(s scene) {
		s.Put(1, scenes.Environment(0))
		stop := func(s scene, r client.Runner) { s.MustNomad(s.T, "alloc", "stop", "-detach", r.AllocationID) }

		s.then("the verdict does not wait for it, and the next driver finishes it", func(s scene) {
			r := s.claimToKeep()
			trap := s.trapPacking(r)
			stop(s, r)
			trap.await()
			s.Ends(r, verdict.Stopped)
			require.NotEmpty(s.T, s.Runner(r.ID).SnapshotPending)
			s.Eventually(func(t *assert.CollectT) {
				status, err := s.Client.Status(s.Ctx)
				require.NoError(t, err)
				assert.Equal(t, 1, status.Nodes[0].PendingSnapshots)
			})
			trap.killDriverInIt()
			s.leftItsFiles(r)
			s.Rest()
		})
		s.then("a claim does not wait for it, and its slot keeps the files", func(s scene) {
			r := s.claimToKeep()
			trap := s.trapPacking(r)
			s.Must(s.Client.SetInactivityTimeout(s.Ctx, r.ID, 1))
			trap.await()
			s.Ends(r, verdict.Inactive)
			next := s.Claim(1)
			require.NotEqual(s.T, r.AllocationID, next.AllocationID)
			s.Release(next)
			trap.killDriverInIt()
			s.leftItsFiles(r)
			s.Rest()
		})
		s.then("the spool has no room", func(s scene) {
			r := s.claimToKeep()
			s.Exec(r, "head -c 2M /dev/urandom >large")
			stop(s, r)
			require.Contains(s.T, s.awaitFinalSnapshot(r).SnapshotError, "snapshot_spool_mb of 1")
			s.Rest()
		})
		s.then("the node reboots while no coordinator is up", func(s scene) {
			spooled, unpacked := s.claimToKeep(), s.claimToKeep()
			s.Must(s.Coordinator.Stop(syscall.SIGKILL))
			trap := s.trapPacking(unpacked)
			stop(s, unpacked)
			trap.await()
			stop(s, spooled)
			statusOf := func(t require.TestingT, r client.Runner) string {
				allocation, _, err := s.API.Allocations().Info(r.AllocationID, nil)
				require.NoError(t, err)
				return allocation.ClientStatus
			}
			s.Eventually(func(t *assert.CollectT) { assert.Equal(t, nomad.AllocClientStatusComplete, statusOf(t, spooled)) })
			require.Len(s.T, s.onNode(spooledSnapshots), 1)
			require.NotEqual(s.T, nomad.AllocClientStatusComplete, statusOf(s.T, unpacked), "Nomad waits for the packing")
			s.Must(s.node.Agent.Stop(syscall.SIGKILL))
			trap.killDriverInIt()
			s.reboot()
			s.Must(s.node.Agent.Start())
			s.Must(s.Coordinator.Start())
			s.leftItsFiles(spooled)
			require.Contains(s.T, s.awaitFinalSnapshot(unpacked).SnapshotError, "rebooted before the files were packed")
			s.Rest()
		})
	})
}
