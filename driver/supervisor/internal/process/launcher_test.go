package process

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const probeVariable = "NEREUS_TEST_PROBE_SUBREAPERS"

// Only init is sure to run on a process's first thread.
func init() {
	if os.Getenv(probeVariable) != "" {
		fmt.Print(kernelHasSubreapers())
		syscall.Exit(0)
	}
}

func TestLinuxHasSubreapers(t *testing.T) {
	assert.True(t, kernelHasSubreapers())
}

func TestUnderGVisorPID1LearnsWhatHoldsForAKeeper(t *testing.T) {
	self, err := os.Executable()
	require.NoError(t, err)
	probe := func(script string) string {
		command := exec.CommandContext(t.Context(), "runsc", "--root", t.TempDir(), "--network=none", "--ignore-cgroups",
			"do", "/usr/bin/env", probeVariable+"=1", "/bin/sh", "-c", script, self)
		command.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
		answer, err := command.CombinedOutput()
		require.NoError(t, err, string(answer))
		require.Regexp(t, "^(true|false)$", string(answer))
		return string(answer)
	}
	asChild, asPID1 := probe(`"$0"; exit`), probe(`exec "$0"`)
	assert.Equal(t, asChild, asPID1)
}
