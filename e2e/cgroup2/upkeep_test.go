//go:build cgroup2

package cgroup2_test

import (
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/machine"
	"nereus/shared/verdict"
)

// nextVersion is that of the packages in the folder next.
const nextVersion = "99.0.0"

const mainProcess = "systemctl show --value --property MainPID nereus"

func aReloadCutsNothing(h host) {
	const observe = "NEREUS_TOKEN=observers-secret nereus status"
	_, err := h.Shell(observe)
	require.Error(h, err)
	before := h.must(mainProcess)
	h.undisturbed(func() {
		_, err := h.Shell("echo 'mistake: 1' >>/etc/nereus/nereus.yaml; systemctl reload nereus")
		require.Error(h, err)
		require.Equal(h, before, h.must(mainProcess))

		h.must(`sed -i 's/^mistake: 1$/tokens: [{name: watch, token: observers-secret, role: observer}]/' /etc/nereus/nereus.yaml
			systemctl reload nereus`)
		require.NotEqual(h, before, h.must(mainProcess))
		h.must(observe)
	}, direct)
	h.must("timeout 5m tail --pid " + before + " -f /dev/null")
	assert.Equal(h, "0", h.must("systemctl show --value --property NRestarts nereus"))
}

func anUpgradeCutsNothing(h host) {
	task := h.submit(plainJob{name: "through-upgrade", script: forever})
	before := h.must(mainProcess)
	// The old coordinator must have exited before a driver restarts, so each has programs of its own.
	h.undisturbed(func() { h.must("apt-get install -y ./next/nereus_*.deb") }, direct)
	h.must("timeout 5m tail --pid " + before + " -f /dev/null")
	h.undisturbed(func() {
		h.must("apt-get install -y ./next/nomad-driver-nereus_*.deb; systemctl restart nomad")
		h.awaitNode(func(node client.Node) bool { return node.DriverVersion == nextVersion })
	}, direct, inDocker)

	status, err := h.api.Status(h.Context())
	require.NoError(h, err)
	assert.Contains(h, status.Version, nextVersion)
	assert.Equal(h, client.Running, h.startedTask("through-upgrade").State)
	h.must("nomad job stop -namespace nereus -detach through-upgrade")
	h.ends(task, verdict.Stopped)
	h.servesAgain()
}

// awaitNode waits until the node is linked, and meets a condition.
func (h host) awaitNode(meets func(client.Node) bool) {
	h.Helper()
	h.eventually(func(t *assert.CollectT) {
		status, err := h.api.Status(h.Context())
		require.NoError(t, err)
		require.Len(t, status.Nodes, 1)
		require.True(t, status.Nodes[0].Linked && meets(status.Nodes[0]), "%+v", status.Nodes[0])
	})
}

// servesAgain checks that both sandboxes start runners, and judge their programs.
func (h host) servesAgain() {
	h.Helper()
	h.awaitNode(func(node client.Node) bool { return node.Scheduling == client.SchedulingEligible })
	for _, environment := range []int{direct, inDocker} {
		assert.Equal(h, overLimit, h.exec(h.claim(environment), client.Program{Command: hog}).Verdict.String())
	}
}

// serveTheExample runs the service in a bridge network that the package brings as an example, until the test's end.
func (h host) serveTheExample() {
	h.must("nomad job run -detach /usr/share/doc/nereus/examples/jobs/web.nomad.hcl")
	h.Cleanup(func() { h.must("nomad job stop -detach web") })
	h.exampleAnswers()
}

func (h host) exampleAnswers() {
	h.Helper()
	h.awaitOutput("^Served by web$", `running=$(nomad job allocs -t '{{range .}}{{if eq .ClientStatus "running"}}{{.ID}}{{end}}{{end}}' web)
		port=$(nomad alloc status -t '{{(index .AllocatedResources.Shared.Ports 0).Value}}' $running)
		`+fetch+"http://"+machine.Address+":$port")
}

func dockerRestarts(h host) {
	h.serveTheExample()
	task, runner := h.submit(plainJob{name: "at-dockers-restart", script: forever}), h.claim(inDocker)
	h.undisturbed(func() {
		h.must("systemctl restart docker")
		h.ends(task, verdict.EngineRestarted)
		h.ends(runner.ID, verdict.EngineRestarted)
	}, direct)
	h.exampleAnswers()
	h.servesAgain()
}

func aSilentNodeIsLost(h host) {
	h.must("echo 'node_grace: 30s' >>/etc/nereus/nereus.yaml; systemctl reload nereus")
	runner := h.claim(direct)
	h.must("systemctl kill --kill-whom all --signal STOP nomad")
	h.ends(runner.ID, verdict.NodeLost)
	h.must("systemctl kill --kill-whom all --signal CONT nomad")
	h.servesAgain()
	h.ends(runner.ID, verdict.NodeLost)
}
