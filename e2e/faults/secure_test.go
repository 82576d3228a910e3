package faults_test

import (
	"syscall"
	"testing"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/e2e/cluster"
	"nereus/shared/verdict"
)

// TestLeastPrivilege takes the coordinator through all that it asks of Nomad, under the example policy.
func TestLeastPrivilege(t *testing.T) {
	options := shortGrace
	options.Secure, options.Token = true, "the-token-of-this-test"
	options.CoordinatorEnv = append([]string{"NEREUS_CLAIM_WAIT=15s"}, options.CoordinatorEnv...)
	play(t, options, func(s scene) {
		s.then("the main path", func(s scene) {
			s.fill(1, 2)
			r := s.Claim(1)
			s.Intact(s.Talk(r))
			_, _, err := s.API.Jobs().Info(r.JobID, &nomad.QueryOptions{Namespace: cluster.SecureNamespace})
			s.Must(err)
			status, err := s.Client.Status(s.Ctx)
			s.Must(err)
			assert.True(s.T, status.Nomad.MemoryOversubscription)
			s.Release(r)
			s.rest()
		})
		s.then("a drain", func(s scene) {
			r := s.Claim(1)
			s.drain(s.Node(r.NodeID), -1)
			assert.False(s.T, s.AwaitEnd(r, verdict.Drained).Inferred)
			s.rest()
		})
		s.then("a lost node", func(s scene) {
			r := s.Claim(1)
			link := s.Node(r.NodeID).Link
			link.Cut()
			s.Ends(r, verdict.NodeLost)
			s.awaitVariables(true)
			link.Heal()
			s.rest()
			s.awaitVariables(false)
		})
		require.NotContains(s.T, s.Coordinator.Log(), "Permission denied")

		s.then("the token is revoked", func(s scene) {
			held := s.Claim(1)
			s.rest(held)
			s.revokeCoordinatorsToken()
			s.Must(s.Coordinator.Stop(syscall.SIGKILL))
			s.startBlind()
			s.servesOnlyWhatItKnows(held)

			token, _, err := s.API.ACLTokens().Create(&nomad.ACLToken{Type: "client", Policies: []string{"nereus"}}, nil)
			s.Must(err)
			s.restartCoordinator("NOMAD_TOKEN=" + token.SecretID)
			s.rest(held)
			s.Must(s.Client.DeleteEnvironment(s.Ctx, 1))
			s.rest()
		})
	})
}

func (s scene) awaitVariables(present bool) {
	s.T.Helper()
	s.Eventually(func(t *assert.CollectT) {
		variables, _, err := s.API.Variables().PrefixList("nereus/lost/", nil)
		require.NoError(t, err)
		assert.Equal(t, present, len(variables) > 0)
	})
}

func (s scene) revokeCoordinatorsToken() {
	tokens, _, err := s.API.ACLTokens().List(nil)
	s.Must(err)
	for _, token := range tokens {
		if token.Type == "client" {
			_, err := s.API.ACLTokens().Delete(token.AccessorID, nil)
			s.Must(err)
		}
	}
}
