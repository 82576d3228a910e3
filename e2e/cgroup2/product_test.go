//go:build cgroup2

package cgroup2_test

import (
	"encoding/base64"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/e2e/machine"
)

// TestProduct installs the packages as the manual says, and then takes that one host through an operator's life.
func TestProduct(t *testing.T) {
	h := host{T: t, Machine: boot(t, built("packages"), built("next"), cluster.NomadProgram())}
	t.Cleanup(h.showJournalOfFailure)
	h.must("testdata/start-nomad")
	h.followTheManual()
	h.api = h.newClient()
	h.putEnvironments()

	h.then("the host is today's", theHostIsTodays)
	h.then("programs", programsGetTheirVerdicts)
	h.then("isolated steps", stepsAreIsolated)
	h.then("snapshots", snapshotsFork)
	h.then("network", aNetworkedRunnerIsFenced)
	h.then("runners", runnersGetTheirVerdicts)
	h.then("plain tasks", plainTasksGetTheirVerdicts)
	h.then("reload", aReloadCutsNothing)
	h.then("upgrade", anUpgradeCutsNothing)
	h.then("Docker restarts", dockerRestarts)
	h.then("reboot", aRebootIsNamed)
	h.then("reboot after a drain", filesOutlastADrainAndAReboot)
	h.then("reboot that drains", aShutdownDrains)
	h.then("node lost", aSilentNodeIsLost)
}

// followTheManual runs the commands that install Nereus and renew its certificate, as printed and in one shell.
func (h host) followTheManual() {
	manual, err := os.ReadFile(filepath.Join(cluster.Root(), "docs/operations.md"))
	require.NoError(h, err)
	sections := regexp.MustCompile(`(?s)\n## Install on a cluster\n.*\n## Several coordinators\n`).Find(manual)
	script := "cd packages\n"
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllSubmatch(sections, -1) {
		script += string(block[1])
	}
	script += `declare -p "${!NEREUS_@}" >>~/.bashrc`
	h.must("cat >manual <<'MANUAL'\n" + script + "\nMANUAL")
	require.Contains(h, h.must("timeout 15m bash -euo pipefail manual"), "\n42\n")
	require.NotRegexp(h, `(?m)^warning `, h.must("env $(cat /etc/nereus/nereus.env) nereus doctor"))
}

// otherRuntime is Docker's second name for runc. An environment that names it gets Docker's sandbox.
const otherRuntime = "io.containerd.runc.v2"

func (h host) putEnvironments() {
	h.must(`sed -i '/^  config {$/a allow_runtimes = ["runc", "` + otherRuntime + `"]' /etc/nomad.d/nereus.hcl; systemctl restart nomad`)
	spec := client.EnvironmentSpec{Image: "python:3.13", PrewarmingPoolSize: 1, CPULimit: 20, MemoryLimit: 64}
	withRuntime, withNetwork := spec, spec
	withRuntime.Runtime = otherRuntime
	withNetwork.PrewarmingPoolSize, withNetwork.NetworkAccess, withNetwork.ExposedPorts = 0, true, []int{8000}
	for id, spec := range map[int]client.EnvironmentSpec{direct: spec, inDocker: withRuntime, networked: withNetwork} {
		_, err := h.api.PutEnvironment(h.Context(), id, spec)
		require.NoError(h, err)
	}
}

func theHostIsTodays(h host) {
	docker := h.must(`docker info --format '{{.CgroupVersion}} {{.CgroupDriver}} {{.DriverStatus}} {{.SecurityOptions}}'`)
	assert.Regexp(h, `^2 systemd .*io\.containerd\.snapshotter.*apparmor`, docker)
	assert.Equal(h, "nereus", h.must("ps -o user= $(systemctl show --value --property MainPID nereus)"))

	answer, err := h.api.HTTP.Get("https://" + machine.Name + ":7200/api/v1/live")
	require.NoError(h, err)
	defer answer.Body.Close()
	renewed := strings.Join(strings.Fields(h.must("cat packages/authority/global-server-nomad.pem")), "")
	assert.Contains(h, renewed, base64.StdEncoding.EncodeToString(answer.TLS.PeerCertificates[0].Raw), "the renewed certificate is served")

	for environment, sandbox := range map[int]client.Sandbox{direct: client.SandboxDirect, inDocker: client.SandboxDocker} {
		runner := h.claim(environment)
		assert.Equal(h, sandbox, runner.Sandbox)
		assert.Equal(h, "docker-default (enforce)", h.prints(runner, "cat /proc/self/attr/current"))
	}
}
