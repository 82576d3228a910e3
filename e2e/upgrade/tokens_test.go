//go:build slow

package upgrade_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/e2e/internal/callers"
	"nereus/e2e/internal/scenes"
)

func TestOwnersOutlastTheRelease(t *testing.T) {
	const noTokens = "log_level: info\n"
	scenes.Play(t, cluster.Options{Nodes: 2, Programs: release().dir, Token: "the single token", Settings: noTokens}, func(s scenes.Scene) {
		s.Put(1, scenes.Environment(1))
		keyed := client.ClaimRequest{EnvironmentID: 1, IdempotencyKey: "from before"}
		old := s.ClaimWith(keyed)
		oldBlob, err := s.Client.StoreBlob(s.Ctx, []byte("from before"))
		if client.StatusOf(err) != http.StatusNotFound { // a release may be from before blobs
			s.Must(err)
		}
		releaseHasBlobs := err == nil

		s.Must(s.WriteSettings(callers.Settings))
		checkout().installCoordinator(s)
		owner, stranger := callers.As(callers.Owner, s.Client), callers.As(callers.Stranger, s.Client)
		strangers, err := stranger.Claim(s.Ctx, keyed)
		s.Must(err)
		require.NotEqual(t, old.ID, strangers.RunnerID)
		owners := callers.Acquire(t, owner)
		keptApart := func(s scenes.Scene) {
			walk := callers.Walk{T: s.T, Via: s.Client, StrangersRunner: strangers.RunnerID}
			walk.AsOthers(owners)
			owners.RequireIntact(s.T, owner)

			inherited := owners
			inherited.Runner = old.Task
			require.Equal(s.T, "default", s.Runner(old.ID).Caller)
			repeated, err := s.Client.Claim(s.Ctx, keyed)
			s.Must(err)
			require.Equal(s.T, old.ID, repeated.RunnerID)
			if releaseHasBlobs {
				inherited.Blob = oldBlob
				_, err := s.Client.BlobSize(s.Ctx, oldBlob)
				s.Must(err)
			}
			walk.AsOthers(inherited)
		}
		s.Then("on released drivers", keptApart)
		s.Then("after the released coordinator has had the runner", func(s scenes.Scene) {
			check := s.Command(released("bin/nereus"), "serve", "--check")
			check.Env = s.Coordinator.Env
			refusal, _ := check.CombinedOutput()
			require.Contains(s.T, string(refusal), "tokens: unknown key", "it must not serve everybody as one caller")
			s.Must(s.WriteSettings(noTokens))
			release().installCoordinator(s)
			_, err := owner.Runner(s.Ctx, owners.Runner.ID)
			require.Equal(s.T, http.StatusUnauthorized, client.StatusOf(err))
			s.Must(s.Client.SetInactivityTimeout(s.Ctx, owners.Runner.ID, 3600))
			s.Must(s.WriteSettings(callers.Settings))
			checkout().installCoordinator(s)
			keptApart(s)
		})
		s.Then("on upgraded drivers", func(s scenes.Scene) {
			for _, node := range s.Nodes {
				checkout().installDriver(s, node)
			}
			keptApart(s)
		})
	})
}
