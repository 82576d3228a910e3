package faults_test

import (
	"strings"
	"syscall"
	"testing"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/e2e/internal/scenes"
)

// TestWhatASecondCoordinatorNeeds runs under the example policy. `make test-versions` also runs it on Nomad 1.6.
func TestWhatASecondCoordinatorNeeds(t *testing.T) {
	play(t, cluster.Options{Nodes: 1, Secure: true}, func(s scene) {
		first := s.Coordinator
		hasLocks := !strings.HasPrefix(s.nomad("version"), "Nomad v1.6.")
		s.fill(1, 1)
		s.then("a restart leads at once", func(s scene) {
			s.restartCoordinator()
			status := s.statusOf(s.T, first)
			assert.True(s.T, status.Leads)
			assert.Len(s.T, status.Coordinators, 1)
			assert.Equal(s.T, hasLocks, status.Alone == "", status.Alone)
		})
		second, err := s.AddCoordinator()
		s.Must(err)
		s.Must(second.Launch())
		if hasLocks {
			s.then("a second joins", func(s scene) { s.sharesWith(second) })
		} else {
			s.then("a second is refused", func(s scene) {
				s.Eventually(func(t *assert.CollectT) { assert.False(t, second.Running()) })
				assert.Regexp(s.T, `only one coordinator can run, because .* 1\.7; `+s.statusOf(s.T, first).Instance, second.Log())
			})
		}
		s.then("a handover passes the lead, and cuts no program", func(s scene) {
			conversation := s.Talk(s.Claim(1))
			s.Must(first.Reload())
			s.awaitLead(first)
			s.fill(2, 1)
			s.Intact(conversation)
		})
		require.NotContains(s.T, first.Log()+second.Log(), "Permission denied")

		s.then("a token without rights on variables", func(s scene) {
			s.restartCoordinator("NOMAD_TOKEN=" + s.tokenWithoutVariables())
			assert.Contains(s.T, s.statusOf(s.T, first).Alone, "nereus/*")
			s.fill(3, 1)
		})
	})
}

// sharesWith has a second coordinator take a write and then the lead, and ends it.
func (s scene) sharesWith(second *cluster.Coordinator) {
	first := s.Coordinator
	s.Must(second.WaitReady())
	assert.Equal(s.T, s.statusOf(s.T, first).Instance, s.statusOf(s.T, second).Leader)

	_, err := second.Client.PutEnvironment(s.Ctx, 1, scenes.Environment(2))
	s.Must(err)
	s.awaitIdle(1, 2)

	s.Must(first.Stop(syscall.SIGKILL))
	s.awaitLead(second)
	s.Eventually(func(t *assert.CollectT) {
		variables, _, err := s.API.Variables().PrefixList("nereus/coordinators/", nil)
		require.NoError(t, err)
		assert.Len(t, variables, 3, "the lead, and one lock and presence")
	})
	s.Must(first.Start())
	s.awaitLead(first) // no driver dials the second
	s.Must(second.Stop(syscall.SIGTERM))
}

func (s scene) statusOf(t require.TestingT, co *cluster.Coordinator) client.Status {
	status, err := co.Client.Status(s.Ctx)
	require.NoError(t, err)
	return status
}

func (s scene) awaitLead(co *cluster.Coordinator) {
	s.T.Helper()
	s.Eventually(func(t *assert.CollectT) { assert.True(t, s.statusOf(t, co).Leads) })
}

func (s scene) tokenWithoutVariables() string {
	rules := `namespace "nereus" { capabilities = ["list-jobs", "read-job", "submit-job", "dispatch-job"] }
node { policy = "read" }
operator { policy = "read" }`
	_, err := s.API.ACLPolicies().Upsert(&nomad.ACLPolicy{Name: "jobs", Rules: rules}, nil)
	s.Must(err)
	token, _, err := s.API.ACLTokens().Create(&nomad.ACLToken{Type: "client", Policies: []string{"jobs"}}, nil)
	s.Must(err)
	return token.SecretID
}
