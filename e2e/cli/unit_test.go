//go:build slow

package cli_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/e2e/cluster"
	"nereus/e2e/internal/scenes"
)

// needsRoot are the lines of the unit that a user's systemd cannot follow.
var needsRoot = regexp.MustCompile(`(?m)^(User|EnvironmentFile|CapabilityBoundingSet|Private\w+|Protect\w+)=.*$`)

// startSystemd runs a user's instance that knows only the example unit. It returns an operator whose program is systemctl.
func startSystemd(o operator, installed installation) operator {
	dir := filepath.Join(o.Dir, "systemd")
	content, err := os.ReadFile(example("nereus.service"))
	require.NoError(o.t, err)
	writeFile(o.t, filepath.Join(dir, "units", "nereus.service"), strings.NewReplacer(
		"/usr/bin/nereus", installed.program, "/etc/nereus/nereus.yaml", installed.file, "[Service]", "[Service]\nStandardOutput=append:"+filepath.Join(dir, "log"),
	).Replace(needsRoot.ReplaceAllString(string(content), "")))
	for _, target := range []string{"default", "basic", "shutdown"} {
		writeFile(o.t, filepath.Join(dir, "units", target+".target"), "[Unit]\n")
	}
	o = o.with("HOME="+dir, "XDG_RUNTIME_DIR="+dir, "SYSTEMD_UNIT_PATH="+filepath.Join(dir, "units"), "SYSTEMD_GENERATOR_PATH="+filepath.Join(dir, "none"))
	o.program = "unshare"
	// It wants a machine that systemd has booted, which this folder stands for.
	startFamily(o.t, o.command("--mount", "sh", "-c", "mount -t tmpfs tmpfs /run && mkdir -p /run/systemd/system && exec /lib/systemd/systemd --user --log-target=console"))
	o.program = "systemctl"
	o.awaits("=running", "--user", "show", "--property", "SystemState")
	return o
}

func TestInstallAndReloadTheUnit(t *testing.T) {
	withOwnCoordinator(t, cluster.Options{}, func(o operator, files certificates) {
		installed := installIn(t, o.Dir, files.settings()+"link_secret: "+cluster.LinkSecret+"\n")
		systemctl := startSystemd(o, installed)
		show := func(property string) string {
			return strings.TrimSpace(systemctl.must("--user", "show", "--value", "--property", property, "nereus"))
		}
		systemctl.must("--user", "start", "nereus")
		s := scenes.Scene{Cluster: o.Cluster, T: t, Ctx: t.Context(), Client: files.connect(t, "https://127.0.0.1:7200")}
		s.Put(1, scenes.Environment(1))
		conversation, first := s.Talk(s.Claim(1)), show("MainPID")

		installed.configure("node_grase: 1m")
		require.NotZero(t, systemctl.try("--user", "reload", "nereus").code)
		require.Contains(t, show("StatusText"), "did you mean node_grace")
		require.Equal(t, "active "+first, show("ActiveState")+" "+show("MainPID"))

		installed.configure()
		systemctl.must("--user", "reload", "nereus")
		second, fed := show("MainPID"), show("WatchdogTimestampMonotonic")
		require.NotEqual(t, first, second)
		require.Empty(t, show("StatusText"))
		s.Eventually(func(t *assert.CollectT) { assert.NotEqual(t, fed, show("WatchdogTimestampMonotonic")) })
		s.Intact(conversation)
		s.Eventually(func(t *assert.CollectT) { assert.NoDirExists(t, "/proc/"+first) })
		require.Equal(t, fmt.Sprint("active ", second, " 0"), show("ActiveState")+" "+show("MainPID")+" "+show("NRestarts"))

		// systemd notices the death of a successor whose predecessor still serves a program.
		conversation = s.Talk(s.Claim(1))
		systemctl.must("--user", "reload", "nereus")
		third, err := strconv.Atoi(show("MainPID"))
		require.NoError(t, err)
		require.NoError(t, syscall.Kill(third, syscall.SIGKILL))
		require.Equal(t, "cancelled: the coordinator shut down", conversation.Wait().Last.Verdict.String())
		s.Eventually(func(t *assert.CollectT) { assert.NoError(t, s.Client.Ready(s.Ctx)) })
		require.Equal(t, "1", show("NRestarts"))

		systemctl.must("--user", "reload", "nereus")
		systemctl.must("--user", "stop", "nereus")
		require.Equal(t, "success", show("Result"))
	})
}
