package api_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
)

// takeLocks takes a lock of each kind on the file "in", and prints the kinds that it got. It holds them until its input ends.
const takeLocks = `
import fcntl, struct, sys
file, got = open("in"), ["mounted"] if " /workspace/in ro," in open("/proc/self/mountinfo").read() else []
if sys.argv[1] == "second":
    input()
fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
got.append("flock")
if struct.unpack_from("h", fcntl.fcntl(file, fcntl.F_GETLK, struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, 0, 0, 0)))[0] == fcntl.F_UNLCK:
    fcntl.lockf(file, fcntl.LOCK_SH)
    got.append("fcntl")
print(*got, file=sys.stderr)
if sys.argv[1] == "first":
    print(flush=True)
    sys.stdin.read()
`

func TestStepsThatMountOneBlobShareNoLock(t *testing.T) {
	u := connect(t)
	in := []client.File{{Path: "in", Blob: u.putNoise(1<<20 + 11)}}
	side := func(turn string) client.Program {
		return client.Program{Args: []string{"python3", "-c", takeLocks, turn}, Privileged: true, TimeLimit: 60}
	}
	step := client.Step{Isolation: client.Fresh, Files: in, Program: side("first")}
	step.Peer = &client.Step{Isolation: client.Fresh, Files: in, Program: side("second")}
	result, err := u.Run(u.ctx, client.RunRequest{EnvironmentID: u.common(), Steps: []client.Step{step}})
	require.NoError(t, err)
	require.Equal(t, "mounted flock fcntl\n", result.Steps[0].Stderr)
	require.Equal(t, "mounted flock fcntl\n", result.Steps[0].Peer.Stderr)
}
