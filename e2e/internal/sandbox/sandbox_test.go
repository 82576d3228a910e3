package sandbox

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// TestMain makes the test binary an owner when it is given "own", and its sandbox then runs a shell script.
func TestMain(m *testing.M) {
	if Inside() {
		script := exec.Command("sh", "-c", os.Args[1])
		script.Stdout = os.Stdout
		exit(Supervise(script))
	}
	if len(os.Args) == 3 && os.Args[1] == "own" {
		exit(Run(Spec{Args: os.Args[2:], Stdout: os.Stdout, Stderr: os.Stderr}))
	}
	if os.Geteuid() != 0 {
		sudo := exec.Command("sudo", os.Args...)
		sudo.Stdout, sudo.Stderr = os.Stdout, os.Stderr
		exit(Supervise(sudo))
	}
	os.Exit(m.Run())
}

// mess leaves a daemon, a mount and a cgroup, and prints the sandbox's folder.
const mess = `set -e
cd $NEREUS_SANDBOX_DIR; mkdir mounted; mount -t tmpfs tmpfs mounted
mkdir /sys/fs/cgroup/memory/left || mkdir /sys/fs/cgroup/left
setsid sleep 600 &
pwd
`

func TestNothingIsLeft(t *testing.T) {
	for _, tc := range []struct {
		name, ending string
		kill         bool
		code         int
	}{
		{"after an exit", "exit 3", false, 3},
		{"after the owner is killed", "sleep 600", true, -1},
	} {
		t.Run(tc.name, func(t *testing.T) {
			owner := exec.Command(self, "own", mess+tc.ending)
			output, input, err := os.Pipe()
			require.NoError(t, err)
			defer output.Close()
			owner.Stdout, owner.Stderr = input, os.Stderr
			require.NoError(t, owner.Start())
			input.Close()
			lines := bufio.NewScanner(output)
			require.True(t, lines.Scan())
			dir := lines.Text()
			if tc.kill {
				require.NotEmpty(t, cgroupsOf(dir))
				require.NoError(t, owner.Process.Kill())
			}
			require.Error(t, owner.Wait())
			assert.Equal(t, tc.code, owner.ProcessState.ExitCode())

			require.NoError(t, output.SetReadDeadline(time.Now().Add(time.Minute)))
			require.False(t, lines.Scan())
			assert.NoError(t, lines.Err(), "the daemon still holds the pipe")
			assert.EventuallyWithT(t, func(t *assert.CollectT) {
				assert.NoDirExists(t, dir)
				assert.Empty(t, cgroupsOf(dir))
			}, time.Minute, 20*time.Millisecond)
		})
	}
}

func cgroupsOf(dir string) (found []string) {
	for _, folder := range folders(cgroupRoot) {
		if filepath.Base(folder) == filepath.Base(dir) {
			found = append(found, folder)
		}
	}
	return found
}

func TestNetworkIsLoopbackAlone(t *testing.T) {
	var output strings.Builder
	code, err := Run(Spec{Args: []string{"ip -brief link show up | cut -d' ' -f1; ip route"}, Stdout: &output})
	require.NoError(t, err)
	assert.Equal(t, "0 lo\n", fmt.Sprint(code, " ", output.String()))
}
