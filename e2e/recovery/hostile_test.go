package recovery_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/e2e/internal/install"
	"nereus/shared/verdict"
)

func TestHostileSupervisorHarmsOnlyItsRunner(t *testing.T) {
	play(t, cluster.Options{}, func(s scene) {
		s.put(environment(0))
		neighbour := s.claim()
		conversation, driver := s.talk(neighbour), s.driverPID()
		installed, _ := filepath.Glob(filepath.Join(s.node.DriverDir, "bin", "supervisor-*")) // the pattern is valid
		require.Len(t, installed, 1)
		s.must(install.Run("install", standIn("hostile-supervisor"), installed[0]))

		for _, attack := range []string{"garbage", "huge", "endless"} {
			s.then(attack, func(s scene) {
				claim, err := s.api.Claim(s.ctx, client.ClaimRequest{EnvironmentID: 1})
				s.must(err)
				_, err = s.api.ListFiles(s.ctx, claim.RunnerID, client.ListRequest{Path: attack})
				require.Error(s.t, err)
				assert.Contains(s.t, s.ends(claim.RunnerID, verdict.Failed).Cause, "the supervisor broke the protocol")
				s.must(conversation.Flowing())
			})
		}
		s.intact(conversation)
		assert.Equal(t, driver, s.driverPID())
		s.rest(neighbour)
	})
}
