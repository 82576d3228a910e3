package recovery_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/e2e/internal/install"
	"nereus/e2e/internal/scenes"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

func TestHostileSupervisorHarmsOnlyItsRunner(t *testing.T) {
	testHostileSupervisorHarmsOnlyItsRunner(t, link.Direct)
}

func testHostileSupervisorHarmsOnlyItsRunner(t *testing.T, sandbox link.Sandbox) {
	playIn(t, sandbox, cluster.Options{}, func(s scene) {
		s.Put(1, scenes.Environment(0))
		neighbour := s.Claim(1)
		conversation, driver := s.Talk(neighbour), s.driverPID()
		installed, _ := filepath.Glob(filepath.Join(s.node.DriverDir, "bin", "supervisor-*")) // the pattern is valid
		require.Len(t, installed, 1)
		s.Must(install.Run("install", standIn("hostile-supervisor"), installed[0]))

		for _, attack := range []string{"garbage", "huge", "endless"} {
			s.then(attack, func(s scene) {
				claim, err := s.Client.Claim(s.Ctx, client.ClaimRequest{EnvironmentID: 1})
				s.Must(err)
				_, err = s.Client.ListFiles(s.Ctx, claim.RunnerID, client.ListRequest{Path: attack})
				require.Error(s.T, err)
				assert.Contains(s.T, s.Ends(s.Runner(claim.RunnerID), verdict.Failed).Cause, "the supervisor broke the protocol")
				s.Must(conversation.Flowing())
			})
		}
		s.Intact(conversation)
		assert.Equal(t, driver, s.driverPID())
		s.Rest(neighbour)
	})
}
