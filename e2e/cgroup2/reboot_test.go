//go:build cgroup2

package cgroup2_test

import (
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/shared/verdict"
)

func aRebootIsNamed(h host) {
	h.serveTheExample()
	ids := []string{h.claim(direct).ID, h.claim(inDocker).ID, h.submit(plainJob{name: "at-reboot", script: forever})}
	require.NoError(h, h.Reboot())
	for _, id := range ids {
		h.ends(id, verdict.NodeRebooted)
	}
	h.servesAgain()
	h.exampleAnswers()
}

func filesOutlastADrainAndAReboot(h host) {
	runner := h.claimWith(client.ClaimRequest{EnvironmentID: direct, SnapshotOnEnd: true})
	h.prints(runner, "echo unsaved >work")
	// Without a coordinator, the snapshot stays in the node's spool until after the reboot.
	h.must("systemctl stop nereus; nomad node drain -enable -yes -deadline 5s " + runner.NodeID)
	require.NoError(h, h.Reboot())
	h.makeEligible(runner.NodeID)
	h.ends(runner.ID, verdict.Drained)

	h.eventually(func(t *assert.CollectT) {
		ended, err := h.api.Runner(h.Context(), runner.ID)
		require.NoError(t, err)
		require.Empty(t, ended.SnapshotPending)
		runner = ended
	})
	require.Empty(h, runner.SnapshotError)
	assert.Equal(h, "unsaved", h.prints(h.claimWith(client.ClaimRequest{EnvironmentID: direct, SnapshotID: runner.SnapshotID}), "cat work"))
}

func aShutdownDrains(h host) {
	h.must(`cat >/etc/nomad.d/drain.hcl <<END
leave_on_interrupt = true
client {
  drain_on_shutdown {
    deadline = "45s"
  }
}
END
		systemctl restart nomad`)
	h.servesAgain()
	service := h.submit(plainJob{name: "service", jobType: "service", script: forever})
	runners := []client.Runner{h.claim(direct), h.claim(inDocker)}
	require.NoError(h, h.Reboot())
	h.ends(service, verdict.Drained)
	// Claimed runners work until the deadline. Nomad orders their stop just then, and its agent does not wait for that.
	for _, runner := range runners {
		h.ends(runner.ID, verdict.Drained, verdict.NodeRebooted)
	}
	h.must("nomad job stop -namespace nereus -detach service")
	h.makeEligible(runners[0].NodeID)
	h.servesAgain()
}

// makeEligible undoes what every drain leaves.
func (h host) makeEligible(nodeID string) {
	h.awaitOutput("eligible for scheduling", "nomad node eligibility -enable "+nodeID)
}
