//go:build slow

package cli_test

import (
	"debug/buildinfo"
	"debug/elf"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"nereus/e2e/cluster"
	"nereus/e2e/internal/install"
)

// release differs from the checkout's version, so that a test can tell which files run.
const release = "99.0.0"

func shell(t *testing.T, dir, script string) string {
	t.Helper()
	cmd := exec.Command("bash", "-euo", "pipefail", "-c", script)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "CHECKOUT="+cluster.Root(), "RELEASE="+release, "ARCH="+runtime.GOARCH)
	output, err := install.Output(cmd)
	require.NoError(t, err)
	return output
}

func TestInstallFromAnArchive(t *testing.T) {
	cluster.Run(t, cluster.Options{Nodes: 3}, func(c *cluster.Cluster) {
		dir := t.TempDir()
		shell(t, dir, `make -C "$CHECKOUT" dist DIST="$PWD" VERSION=$RELEASE && sha256sum --check SHA256SUMS`)
		for arch, machine := range map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64} {
			checkRelease(t, dir, arch, machine)
		}
		unpacked := filepath.Join(dir, "nereus_"+release+"_linux_"+runtime.GOARCH)
		upgradeUnderLoad(operate(t, c), filepath.Join(unpacked, "nereus"), filepath.Join(unpacked, "nomad-driver-nereus"))
	})
}

func checkRelease(t *testing.T, dir, arch string, machine elf.Machine) {
	name := "nereus_" + release + "_linux_" + arch
	shell(t, dir, strings.NewReplacer("NAME", name, "TARGET", arch).Replace(`
		tar -xzf NAME.tar.gz
		for package in *_TARGET.deb; do dpkg-deb --extract "$package" TARGET; done
		cmp NAME/nereus TARGET/usr/bin/nereus
		cmp NAME/nomad-driver-nereus TARGET/opt/nomad/plugins/nomad-driver-nereus
		grep -q '^After=docker.service' TARGET/usr/lib/systemd/system/nomad.service.d/nereus.conf
		for package in nereus nomad-driver-nereus; do cmp NAME/$package.notices.txt TARGET/usr/share/doc/$package/copyright; done
		test -s TARGET/usr/share/doc/nereus/examples/coordinator/dashboard.json
		test -s TARGET/etc/nereus/nereus.yaml -a -s TARGET/usr/lib/systemd/system/nereus.service`))
	for _, program := range []string{"nereus", "nomad-driver-nereus"} {
		content, err := os.ReadFile(filepath.Join(dir, name, program))
		require.NoError(t, err)
		// The driver's file has a second header, the supervisor's.
		headers := strings.Split(string(content), elf.ELFMAG+"\x02\x01\x01")[1:]
		require.Len(t, headers, 1+strings.Count(program, "driver"))
		for _, header := range headers {
			require.Equal(t, machine, elf.Machine(header[11]), program)
		}
		file, err := elf.NewFile(strings.NewReader(string(content)))
		require.NoError(t, err)
		require.Nil(t, file.Section(".interp"), "%s is not static", program)
		checkNotices(t, filepath.Join(dir, name, program), filepath.Join(dir, name, program+".notices.txt"))
	}
}

func checkNotices(t *testing.T, program, file string) {
	build, err := buildinfo.ReadFile(program)
	require.NoError(t, err)
	require.NotEmpty(t, build.Deps)
	notices := readFile(t, file)
	require.True(t, strings.Contains(notices, "==== Go "+build.GoVersion+": LICENSE\n"), file)
	for _, module := range build.Deps {
		require.True(t, strings.Contains(notices, "==== "+module.Path+"@"+module.Version+": LICENSE"), "%s lacks %s", file, module.Path)
	}
}

func TestInstallFromAClone(t *testing.T) {
	cluster.Run(t, cluster.Options{}, func(c *cluster.Cluster) {
		dir := t.TempDir()
		shell(t, dir, `git clone --quiet "file://$CHECKOUT" clone
			make -C clone install PREFIX="$PWD/prefix" VERSION=$RELEASE
			rm -rf clone
			grep -q "^ExecStart=$PWD/prefix/bin/nereus " prefix/lib/systemd/system/nereus.service
			bash -n prefix/share/bash-completion/completions/nereus`)
		checkNotices(t, filepath.Join(dir, "prefix/bin/nereus"), filepath.Join(dir, "prefix/share/doc/nereus/copyright"))
		checkNotices(t, filepath.Join(dir, "prefix/lib/nomad/plugins/nomad-driver-nereus"), filepath.Join(dir, "prefix/share/doc/nomad-driver-nereus/copyright"))
		upgradeUnderLoad(operate(t, c), filepath.Join(dir, "prefix/bin/nereus"), filepath.Join(dir, "prefix/lib/nomad/plugins/nomad-driver-nereus"))
	})
}

// upgradeUnderLoad replaces the coordinator, and then each driver while a program runs, as docs/operations.md says to.
func upgradeUnderLoad(o operator, nereus, driver string) {
	t := o.t
	o.program, o.Coordinator.Args[0] = nereus, nereus
	o.must("env", "apply", "1", "--image", cluster.ImageBusybox, "--pool", "3")
	require.NoError(t, o.Coordinator.Restart(syscall.SIGTERM))
	o.awaits(`warning +node node1 +its driver is \S+ and the coordinator `+release, "doctor")

	cmd := o.command("run", "-e", "1", "--", "echo kept >file; echo waiting; read word; cat file")
	input, err := cmd.StdinPipe()
	require.NoError(t, err)
	program := start(t, cmd)
	program.prints("waiting")
	o.must("env", "apply", "1")
	before := slices.Collect(maps.Keys(o.TaskProcesses()))
	for _, node := range o.Nodes {
		require.NoError(t, install.Run("install", driver, filepath.Join(o.Dir, "plugins", node.Name)))
		require.NoError(t, node.Agent.Restart(syscall.SIGTERM))
		o.awaits(node.Name+` .* up for \S+ +`+release, "status")
	}
	require.ElementsMatch(t, before, slices.Collect(maps.Keys(o.TaskProcesses())))
	_, err = io.WriteString(input, "go on\n")
	require.NoError(t, err)
	require.Zero(t, program.wait())
	require.Contains(t, program.output(), "kept")

	// A new runner has the new driver's supervisor.
	o.must("env", "apply", "2", "--image", cluster.ImageDebian)
	require.Equal(t, "42\n", o.must("run", "-e", "2", "--", "python3", "-c", "print(6 * 7)"))
}
