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
			r := s.claim(1)
			s.intact(s.talk(r))
			_, _, err := s.API.Jobs().Info(r.JobID, &nomad.QueryOptions{Namespace: cluster.SecureNamespace})
			s.must(err)
			status, err := s.api.Status(s.ctx)
			s.must(err)
			assert.True(s.t, status.Nomad.MemoryOversubscription)
			s.release(r)
			s.rest()
		})
		s.then("a drain", func(s scene) {
			r := s.claim(1)
			s.drain(s.Node(r.NodeID), -1)
			assert.False(s.t, s.awaitEnd(r, verdict.Drained).Inferred)
			s.rest()
		})
		s.then("a lost node", func(s scene) {
			r := s.claim(1)
			link := s.Node(r.NodeID).Link
			link.Cut()
			s.ends(r, verdict.NodeLost)
			s.awaitVariables(true)
			link.Heal()
			s.rest()
			s.awaitVariables(false)
		})
		require.NotContains(s.t, s.Coordinator.Log(), "Permission denied")

		s.then("the token is revoked", func(s scene) {
			held := s.claim(1)
			s.rest(held)
			s.revokeCoordinatorsToken()
			s.must(s.Coordinator.Stop(syscall.SIGKILL))
			s.startBlind()
			s.servesOnlyWhatItKnows(held)

			token, _, err := s.API.ACLTokens().Create(&nomad.ACLToken{Type: "client", Policies: []string{"nereus"}}, nil)
			s.must(err)
			s.restartCoordinator("NOMAD_TOKEN=" + token.SecretID)
			s.rest(held)
			s.must(s.api.DeleteEnvironment(s.ctx, 1))
			s.rest()
		})
	})
}

func (s scene) awaitVariables(present bool) {
	s.t.Helper()
	s.eventually(func(t *assert.CollectT) {
		variables, _, err := s.API.Variables().PrefixList("nereus/", nil)
		require.NoError(t, err)
		assert.Equal(t, present, len(variables) > 0)
	})
}

func (s scene) revokeCoordinatorsToken() {
	tokens, _, err := s.API.ACLTokens().List(nil)
	s.must(err)
	for _, token := range tokens {
		if token.Type == "client" {
			_, err := s.API.ACLTokens().Delete(token.AccessorID, nil)
			s.must(err)
		}
	}
}
