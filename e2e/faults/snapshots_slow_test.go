//go:build slow

package faults_test

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/shared/verdict"
)

func TestSeveralKeepSnapshotsInS3(t *testing.T) {
	play(t, cluster.Options{Nodes: 2, Coordinators: 2}, func(s scene) {
		service := s.moveStoreToS3()
		s.fill(1, 2)
		one, other := s.on(s.Coordinators[0]), s.on(s.Coordinators[1])

		s.then("one key on both at once gives one snapshot, and one fork", func(s scene) {
			parent := s.Claim(1)
			var snapshots, forks [2]string
			var requests errgroup.Group
			for i, co := range s.Coordinators {
				requests.Go(func() error {
					snapshot, err := co.Client.CreateSnapshot(s.Ctx, parent.ID, client.SnapshotRequest{IdempotencyKey: "take"})
					if err != nil {
						return err
					}
					claim, err := co.Client.Claim(s.Ctx, client.ClaimRequest{EnvironmentID: 1, SnapshotID: snapshot.ID, IdempotencyKey: "fork"})
					snapshots[i], forks[i] = snapshot.ID, claim.RunnerID
					return err
				})
			}
			s.Must(requests.Wait())
			require.Equal(s.T, snapshots[0]+forks[0], snapshots[1]+forks[1])
			fork := s.Runner(forks[0])
			require.Equal(s.T, parent.ID, s.shell(fork, "cat mine"))
			s.Release(fork)
			s.Release(parent)
		})

		s.then("each of many is stored once, and what one has said of it, the other says at once", func(s scene) {
			var ending []client.Runner
			for range 4 {
				ending = append(ending, s.claimKept())
			}
			for _, r := range ending {
				s.expire(r)
			}
			for _, r := range ending {
				final := one.awaitFinal(r, "its files are in snapshot")
				require.Equal(s.T, final, client.FinalSnapshotOf(other.Client.Release(s.Ctx, r.ID)))
				require.Equal(s.T, final.SnapshotID, other.leavesItsFiles(r))
			}
		})

		s.then("the service is away", func(s scene) {
			s.outlastsAnOutage(service.Kill, service.Restart)
		})
		s.Rest()
	})
}

func TestCoordinatorCrashesOverASnapshot(t *testing.T) {
	options := crashing
	options.Nodes = 1
	play(t, options, func(s scene) {
		s.fill(1, 1)
		r := s.claimKept()
		s.crashAt("after-snapshot", func() { s.expire(r) })
		request := client.ClaimRequest{EnvironmentID: 1, SnapshotID: s.leavesItsFiles(r)}

		s.then("a fork that is tried again with its key has the files", func(s scene) {
			request := request
			request.IdempotencyKey = "fork"
			s.crashAt("after-claim", func() { _, _ = s.Client.Claim(s.Ctx, request) })
			claim, err := s.Client.Claim(s.Ctx, request)
			s.Must(err)
			fork := s.Runner(claim.RunnerID)
			require.Equal(s.T, r.ID, s.shell(fork, "cat mine"))
			s.Rest(fork)
			s.Release(fork)
		})
		s.then("one that nobody heard of is released", func(s scene) {
			s.crashAt("after-claim", func() { _, _ = s.Client.Claim(s.Ctx, request) })
			s.Rest()
		})
	})
}

func TestSnapshotsWhileDriverAndLinkBreak(t *testing.T) {
	play(t, cluster.Options{Nodes: 1}, func(s scene) {
		s.fill(1, 2)
		node, parent := s.Nodes[0], s.Claim(1)
		s.shell(parent, "head -c 8000000 /dev/urandom >large; sha256sum large mine >sums")
		check := []client.Step{{Program: client.Program{Command: "sha256sum --quiet -c sums"}}}

		// Each round has new content, which no cache has. A refusal is allowed, and a runner without the files is not.
		var served atomic.Int64
		round := func(n int) error {
			if err := s.Client.Upload(s.Ctx, parent.ID, "round", strings.NewReader(fmt.Sprint(n))); err != nil {
				return err
			}
			snapshot, err := s.Client.CreateSnapshot(s.Ctx, parent.ID, client.SnapshotRequest{})
			if err != nil {
				return err
			}
			result, err := s.Client.Run(s.Ctx, client.RunRequest{EnvironmentID: 1, SnapshotID: snapshot.ID, Steps: check})
			if err == nil {
				assert.Equal(t, "exited 0", result.Steps[0].Verdict.String(), result.Steps[0].Stderr)
				served.Add(1)
			}
			return errors.Join(err, s.Client.DeleteSnapshot(s.Ctx, snapshot.ID))
		}
		var over atomic.Bool
		var clients sync.WaitGroup
		stop := func() { over.Store(true); clients.Wait() }
		defer stop()
		for first := range 2 {
			clients.Go(func() {
				for n := first; !over.Load(); n += 2 {
					if err := round(n); err != nil {
						assert.Equal(t, http.StatusServiceUnavailable, client.StatusOf(err), err)
					}
				}
			})
		}
		for range 5 {
			for _, harm := range []func(){
				func() { node.Link.Cut(); node.Link.Heal() },
				func() {
					pid, err := node.DriverPID()
					s.Must(err)
					s.Must(syscall.Kill(pid, syscall.SIGKILL))
				},
			} {
				harm()
				before := served.Load()
				s.Eventually(func(t *assert.CollectT) { assert.Greater(t, served.Load(), before+2) })
			}
		}
		stop()
		s.rest(parent)
	})
}

func TestSnapshotsOfALostNode(t *testing.T) {
	options := shortGrace
	options.Nodes = 1
	play(t, options, func(s scene) {
		s.fill(1, 1)
		pending, held, expiring := s.claimKept(), s.claimKept(), s.claimKept()
		dir := filepath.Join(s.Dir, "store")
		s.Must(os.WriteFile(dir, nil, 0o600)) // so the first stays on the node
		s.expire(pending)
		s.awaitFinal(pending, "but the store is unavailable")
		s.Must(s.Client.SetInactivityTimeout(s.Ctx, expiring.ID, 5))
		s.awaitOpenSlots()
		s.Nodes[0].RPC.Cut() // so it hears of the loss from the coordinator, and not by Nomad's stop
		s.Nodes[0].Link.Cut()
		s.awaitFinal(pending, "but that node is out of reach")
		s.Must(os.Remove(dir))

		s.Ends(held, verdict.NodeLost)
		s.awaitFinal(held, "its files are on node node1, which is lost")
		s.restartCoordinator()
		s.awaitFinal(held, "its files are on node node1, which is lost")

		s.Nodes[0].Link.Heal()
		s.awaitFinal(held, "its files are in snapshot")
		s.Nodes[0].RPC.Heal()
		for _, r := range []client.Runner{pending, held, expiring} {
			s.leavesItsFiles(r)
		}
		s.Ends(held, verdict.NodeLost)
		s.Ends(expiring, verdict.NodeLost)
		s.Rest()
	})
}

func TestSnapshotsOnANodeWithoutRoom(t *testing.T) {
	play(t, cluster.Options{Nodes: 1}, func(s scene) {
		s.fill(1, 1)
		dir := filepath.Join(s.Nodes[0].DriverDir, "snapshots")
		s.Must(errors.Join(os.MkdirAll(dir, 0o700), syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=8m")))
		r := s.Claim(1)
		s.shell(r, "head -c 4000000 /dev/urandom >large")
		stored, err := s.Client.CreateSnapshot(s.Ctx, r.ID, client.SnapshotRequest{})
		s.Must(err)

		s.Must(os.WriteFile(filepath.Join(dir, "ballast"), make([]byte, 6<<20), 0o600))
		_, claimErr := s.Client.Claim(s.Ctx, client.ClaimRequest{EnvironmentID: 1, SnapshotID: stored.ID, IdempotencyKey: "fork"})
		for _, err := range []error{s.trySnapshot(r), claimErr} {
			s.requireRefusal(err, http.StatusServiceUnavailable, "the node's disk has no room")
			require.NotContains(t, err.Error(), "broke")
		}
		require.Len(t, s.Runners(t, client.Claimed), 1)
		s.Works(r)
	})
}

func TestSnapshotsCountTowardACallersShare(t *testing.T) {
	play(t, cluster.Options{Nodes: 1, Token: "the-admins-token"}, func(s scene) {
		s.fill(1, 1)
		config := filepath.Join(s.Dir, "tokens.yaml")
		s.Must(os.WriteFile(config, []byte("tokens: [{name: course, token: the-token-of-the-course, role: client, max_store_mb: 2}]"), 0o600))
		s.restartCoordinator("NEREUS_CONFIG=" + config)
		admin := s
		s.Client = client.New(s.Coordinator.URL, "the-token-of-the-course")

		r := s.claimKept()
		s.shell(r, "head -c 1500000 /dev/urandom >large")
		first, err := s.Client.CreateSnapshot(s.Ctx, r.ID, client.SnapshotRequest{})
		s.Must(err)
		s.requireRefusal(s.trySnapshot(r), http.StatusTooManyRequests, "max_store_mb of 2")
		s.Works(r)
		s.Must(admin.trySnapshot(r))
		s.expire(r)
		require.Contains(t, s.awaitFinal(r, "it has left no snapshot").SnapshotError, "max_store_mb of 2")

		s.Must(s.Client.DeleteSnapshot(s.Ctx, first.ID))
		r = s.claimKept()
		s.shell(r, "head -c 1500000 /dev/urandom >large")
		s.expire(r)
		stored := s.leavesItsFiles(r)
		theirs, err := admin.Client.AllSnapshots(s.Ctx, client.SnapshotFilter{Caller: "course"})
		s.Must(err)
		require.Len(t, theirs, 1)
		require.Equal(t, stored, theirs[0].ID)
	})
}
