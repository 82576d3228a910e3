package cli_test

import (
	"fmt"
	"net"
	"regexp"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
)

// supervised is a coordinator outside systemd, whose first process is all that its supervisor knows. It needs no Nomad.
type supervised struct {
	*running
	installation installation
	address      string
	reloads      int
}

func supervise(t *testing.T, port int) *supervised {
	t.Parallel()
	o := shared(t).with("NOMAD_ADDR=http://127.0.0.1:1", "NEREUS_LINK_SECRET=unused")
	s := &supervised{address: fmt.Sprint("127.0.0.1:", port)}
	s.installation = installIn(t, t.TempDir(), fmt.Sprintf("link_listen: 127.0.0.1:%d\nshutdown_delay: 0s\n", port+1))
	s.installation.configure("listen: " + s.address)
	o.program = s.installation.program
	s.running = startFamily(t, o.command("serve", "--config", s.installation.file))
	s.prints("serving:")
	return s
}

var servingLine = regexp.MustCompile(`serving: .* pid=(\d+)`)

// reload returns the id of the successor.
func (s *supervised) reload() (pid int) {
	require.NoError(s.t, s.Process.Signal(syscall.SIGHUP))
	s.reloads++
	cluster.Eventually(s.t, func(t *assert.CollectT) {
		lines := servingLine.FindAllStringSubmatch(s.output(), -1)
		require.Len(t, lines, 1+s.reloads)
		pid, _ = strconv.Atoi(lines[s.reloads][1])
	})
	require.NoError(s.t, s.live())
	return pid
}

func (s *supervised) live() error { return client.New(s.address, "").Live(s.t.Context()) }

func (s *supervised) awaitFreePort() {
	cluster.Eventually(s.t, func(t *assert.CollectT) {
		listener, err := net.Listen("tcp", s.address)
		require.NoError(t, err)
		listener.Close()
	})
}

func TestTheFirstProcessStandsForItsSuccessors(t *testing.T) {
	s := supervise(t, 7330)
	second := s.reload()
	s.reload()
	cluster.Eventually(t, func(t *assert.CollectT) {
		assert.ErrorIs(t, syscall.Kill(second, 0), syscall.ESRCH, "it has exited, and is reaped")
	})
	require.NoError(t, s.live())
	// As a terminal or a cgroup's supervisor does, so that the successor gets it twice.
	require.NoError(t, syscall.Kill(-s.Process.Pid, syscall.SIGTERM))
	require.Zero(t, s.wait())
	require.ErrorIs(t, s.live(), syscall.ECONNREFUSED)
}

func TestAReloadMovesTheAPI(t *testing.T) {
	s := supervise(t, 7340)
	before := s.address
	s.address = "127.0.0.1:7342"
	s.installation.configure("listen: " + s.address)
	s.reload()
	require.ErrorIs(t, client.New(before, "").Live(t.Context()), syscall.ECONNREFUSED)
	require.NoError(t, s.Process.Signal(syscall.SIGTERM))
	require.Zero(t, s.wait())
}

func TestTheFirstProcessFailsWithItsSuccessor(t *testing.T) {
	s := supervise(t, 7350)
	s.reload()
	last := s.reload()
	require.NoError(t, syscall.Kill(last, syscall.SIGKILL))
	require.Equal(t, 1, s.wait())
	s.prints(fmt.Sprintf("process %d, which had taken over, was ended by a signal: killed", last))
}

func TestSuccessorsDieWithTheFirstProcess(t *testing.T) {
	s := supervise(t, 7360)
	s.reload()
	s.reload()
	require.NoError(t, s.Process.Kill())
	s.awaitFreePort()
}

func TestASuccessorThatHangsIsKilled(t *testing.T) {
	s := supervise(t, 7370)
	s.installation.replaceWithScript(`echo "hangs as $$."; exec sleep 1000`)
	require.NoError(t, s.Process.Signal(syscall.SIGHUP))
	s.prints(`hangs as \d+\.`)
	require.NoError(t, s.live())
	s.prints("not reloaded.*has not answered")
	pid, err := strconv.Atoi(regexp.MustCompile(`hangs as (\d+)`).FindStringSubmatch(s.output())[1])
	require.NoError(t, err)
	require.ErrorIs(t, syscall.Kill(pid, 0), syscall.ESRCH)
	s.installation.upgrade()
	s.reload()
}

func TestReloadSendsNoSignalToAProcessThatCannotHandOver(t *testing.T) {
	o := shared(t)
	bystander := start(t, o.Command("sleep", "1000"))
	outcome := o.try("reload", fmt.Sprint(bystander.Process.Pid))
	require.Equal(t, 1, outcome.code)
	require.Contains(t, outcome.stderr, "restart it instead")
	require.NoError(t, bystander.Process.Signal(syscall.SIGTERM))
	bystander.wait()
	require.Equal(t, "signal: terminated", bystander.ProcessState.String())
	require.Equal(t, 2, o.try("reload", "nereus").code)
}
