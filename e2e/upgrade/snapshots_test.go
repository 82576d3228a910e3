//go:build slow

package upgrade_test

import (
	"net/http"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/e2e/internal/scenes"
)

func TestSnapshotsNeedAnUpgradedDriver(t *testing.T) {
	scenes.Play(t, cluster.Options{Programs: release().dir}, func(s scenes.Scene) {
		s.Put(1, scenes.Environment(1))
		old := s.Claim(1)
		s.Must(s.Coordinator.Install(cluster.Binary("nereus")))
		s.Must(s.Coordinator.Restart(syscall.SIGTERM))
		refused := func(s scenes.Scene, err error, words string) {
			assert.Equal(s.T, http.StatusNotImplemented, client.StatusOf(err), err)
			assert.ErrorContains(s.T, err, words)
		}
		oldTakesNone := func(s scenes.Scene) {
			_, err := s.Client.CreateSnapshot(s.Ctx, old.ID, client.SnapshotRequest{})
			refused(s, err, "cannot take a snapshot")
			s.Works(old)
		}

		s.Then("under the released driver, each field is refused by name", func(s scenes.Scene) {
			oldTakesNone(s)
			_, err := s.Client.Claim(s.Ctx, client.ClaimRequest{EnvironmentID: 1, SnapshotOnEnd: true})
			refused(s, err, "snapshotOnEnd: ")
			_, err = s.Client.Claim(s.Ctx, client.ClaimRequest{EnvironmentID: 1, KeepAlive: client.KeepAliveExecution})
			refused(s, err, "keepAlive: ")
			s.Rest(old)
		})
		s.Then("under the new one, they work, though the released one has started the idle runner", func(s scenes.Scene) {
			checkout().installDriver(s, s.Nodes[0])
			if old.Sandbox != client.SandboxDirect {
				oldTakesNone(s)
			}
			parent := s.ClaimWith(client.ClaimRequest{EnvironmentID: 1, SnapshotOnEnd: true, KeepAlive: client.KeepAliveExecution})
			snapshot, err := s.Client.CreateSnapshot(s.Ctx, parent.ID, client.SnapshotRequest{})
			s.Must(err)
			fork, err := s.Client.Claim(s.Ctx, client.ClaimRequest{EnvironmentID: 1, SnapshotID: snapshot.ID})
			s.Must(err)
			require.Equal(s.T, parent.ID, s.Exec(s.Runner(fork.RunnerID), "cat mine").Stdout)
		})
	})
}
