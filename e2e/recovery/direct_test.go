package recovery_test

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/e2e/internal/scenes"
	"nereus/shared/link"
	"nereus/shared/retry"
	"nereus/shared/verdict"
)

func TestDirectSandboxWithCrun(t *testing.T) { testDirectSandbox(t, "crun") }

func TestDirectSandboxWithRunc(t *testing.T) { testDirectSandbox(t, "runc") }

func testDirectSandbox(t *testing.T, runtime string) {
	options := cluster.Options{
		RunnersConfig: fmt.Sprintf("oci_runtime = %q", runtime), NodeHCL: "telemetry { publish_allocation_metrics = true }", // for statistics
	}
	playIn(t, link.Direct, options, func(s scene) {
		require.Regexp(t, `^direct \(`+runtime+` \d`, s.reportedNode().DescribeSandbox())
		s.whileAgentIsDown(func() { // operators move a data folder by leaving a link in its place
			s.Must(os.Symlink(s.node.DriverDir, s.node.DriverDir+"-link"))
			s.editConfig(s.node, strconv.Quote(s.node.DriverDir), strconv.Quote(s.node.DriverDir+"-link"))
		})
		s.Put(1, scenes.Environment(0))
		runner := s.Claim(1)
		s.RunsIn(link.Direct, runner)
		s.then("it shares nothing with the driver", func(s scene) { s.sharesNothingWithDriver(runner) })
		s.then("statistics", func(s scene) { s.showsStatistics(runner) })
		s.then("a kill for memory", func(s scene) { assert.Equal(s.T, ownMemoryLimit, s.Exec(runner, hog).Verdict.String()) })
		s.then("exec on pipes", func(s scene) { s.execsOnPipes(runner) })
		s.then("exec on a terminal, by the next driver", func(s scene) {
			s.killDriver()
			s.Works(runner)
			s.execsOnTerminal(runner)
		})
		s.then("a release ends what exec has started", func(s scene) {
			command := s.Command(cluster.NomadProgram(), "alloc", "exec", "-i=false", runner.AllocationID, "sh", "-c", "touch began; exec sleep 600")
			s.Must(command.Start())
			s.Exec(runner, "until [ -e began ]; do sleep 0.05; done")
			s.Release(runner)
			assert.EqualError(s.T, command.Wait(), "exit status 137")
		})
		s.then("a network, and its end", func(s scene) {
			networked := scenes.Environment(0)
			networked.NetworkAccess, networked.ExposedPorts = true, []int{8080}
			s.Put(2, networked)
			runner := s.Claim(2)
			s.RunsIn(link.Direct, runner)
			assert.Len(s.T, runner.MappedPorts, 1)
			assert.Contains(s.T, s.Exec(runner, "cat /proc/net/dev").Stdout, "eth0")
			s.killDriver()
			s.Works(runner)
			s.docker("kill", s.containers(s.T, "nereus.runner-network-of="+runner.ID)[0])
			assert.Contains(s.T, s.Ends(runner, verdict.KilledExternally).Cause, "network")
			s.Must(s.Client.DeleteEnvironment(s.Ctx, 2))
		})
		s.Must(s.Client.DeleteEnvironment(s.Ctx, 1))
		s.awaitNothingLeft()
	})
}

func (s scene) reportedNode() (node client.Node) {
	s.Eventually(func(t *assert.CollectT) {
		status, err := s.Client.Status(s.Ctx)
		require.NoError(t, err)
		require.Len(t, status.Nodes, 1)
		node = status.Nodes[0]
		require.NotEmpty(t, node.Sandbox)
	})
	return node
}

func (s scene) runnerPID(r client.Runner) int {
	pid, err := s.RunnerPID(r.ID)
	s.Must(err)
	return pid
}

func (s scene) sharesNothingWithDriver(r client.Runner) {
	first, driver := s.runnerPID(r), s.driverPID()
	assert.Equal(s.T, []int{first}, s.TaskProcesses()[r.ID], "a process beside the supervisor")
	session, err := unix.Getsid(first)
	s.Must(err)
	assert.Equal(s.T, first, session)
	for line := range strings.Lines(cluster.ProcFile(first, "cgroup")) {
		assert.Equal(s.T, r.ID, cluster.TaskOfCgroup(line), line)
	}
	for _, held := range descriptors(first) {
		assert.Regexp(s.T, `^(/dev/null|/sys/fs/cgroup/|/proc\b|anon_inode:|socket:|pipe:)`, held)
		if strings.HasPrefix(held, "socket:") || strings.HasPrefix(held, "pipe:") {
			assert.NotContains(s.T, descriptors(driver), held)
		}
	}
}

func descriptors(pid int) (targets []string) {
	links, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid)) // the pattern is valid
	for _, link := range links {
		if target, err := os.Readlink(link); err == nil {
			targets = append(targets, target)
		}
	}
	return targets
}

func (s scene) showsStatistics(r client.Runner) {
	s.Eventually(func(t *assert.CollectT) {
		usage, err := s.API.Allocations().Stats(s.allocationOf(t, r), nil)
		require.NoError(t, err)
		memory := usage.ResourceUsage.MemoryStats
		assert.InDelta(t, 8<<20, memory.Usage, 8<<20-100<<10, "about a supervisor's")
		assert.Positive(t, memory.RSS)
	})
}

func (s scene) execsOnPipes(r client.Runner) {
	input := make([]byte, 1<<20)
	rand.Read(input)
	var stdout, stderr bytes.Buffer
	const script = "cat; (cat mine; echo; grep -E '^(CapEff|NoNewPrivs|Seccomp):' /proc/self/status; ls /proc/$$/fd) >&2; exit 3"
	command := s.Command(cluster.NomadProgram(), "alloc", "exec", r.AllocationID, "sh", "-c", script)
	command.Stdin, command.Stdout, command.Stderr = bytes.NewReader(input), &stdout, &stderr
	require.EqualError(s.T, command.Run(), "exit status 3", stderr.String())
	assert.Equal(s.T, r.ID+"\nCapEff:\t00000000000000eb\nNoNewPrivs:\t1\nSeccomp:\t2\n0\n1\n2\n", stderr.String())
	assert.True(s.T, bytes.Equal(input, stdout.Bytes()), "%d of %d bytes came back", stdout.Len(), len(input))

	_, err := s.Nomad("alloc", "exec", "-i=false", r.AllocationID, "absent")
	assert.Regexp(s.T, `(?s)exit status 126.*absent.* not found`, err)
	assert.Equal(s.T, "left", s.MustNomad(s.T, "alloc", "exec", "-i=false", r.AllocationID, "sh", "-c", "sleep 600 & echo left"))
}

func (s scene) execsOnTerminal(r client.Runner) {
	const script = `until [ "$(stty size 2>&1)" = "50 132" ]; do sleep 0.05; done; read line; echo "$TERM $line"; exit 4`
	sizes := make(chan nomad.TerminalSize, 1)
	sizes <- nomad.TerminalSize{Height: 50, Width: 132}
	var screen strings.Builder
	code, err := s.API.Allocations().Exec(s.Ctx, s.allocationOf(s.T, r), "runner", true,
		[]string{"timeout", "--foreground", "120", "sh", "-c", script}, strings.NewReader("typed\n"), &screen, io.Discard, sizes, nil)
	s.Must(err)
	assert.Equal(s.T, 4, code)
	assert.Equal(s.T, "typed\r\nxterm typed\r\n", screen.String())
}

func TestDirectEndingsAcrossRestarts(t *testing.T) {
	playIn(t, link.Direct, cluster.Options{}, func(s scene) {
		s.Put(1, scenes.Environment(0))
		killed, starved, adopted, survivor := s.Claim(1), s.Claim(1), s.Claim(1), s.Claim(1)
		s.whileAgentIsDown(func() {
			s.Must(s.KillRunner(killed.ID))
			s.starve(starved)
			s.awaitGone(killed)
			s.awaitGone(starved)
		})
		s.then("while no driver ran", func(s scene) {
			for reason, runner := range map[verdict.Reason]client.Runner{verdict.KilledExternally: killed, verdict.OOMKilled: starved} {
				v := s.Ends(runner, reason)
				assert.True(s.T, v.Inferred)
				assert.Nil(s.T, v.ExitCode)
				assert.Contains(s.T, fmt.Sprint(v.Evidence), "exit code is unknown")
			}
		})
		s.then("under a driver that is not its parent", func(s scene) {
			s.Works(adopted)
			s.starve(adopted)
			s.Ends(adopted, verdict.OOMKilled)
		})
		s.then("under its parent", func(s scene) {
			runner := s.Claim(1)
			s.starve(runner)
			v := s.Ends(runner, verdict.OOMKilled)
			assert.False(s.T, v.Inferred)
			assert.Equal(s.T, new(137), v.ExitCode)
		})
		s.then("a kill for memory is dated although nobody asks", func(s scene) {
			runner := s.Claim(1)
			s.hogIn(runner)
			const untilTheKillIsOld = 4 * time.Second
			s.Must(retry.Wait(s.Ctx, untilTheKillIsOld))
			s.Must(s.KillRunner(runner.ID))
			assert.Contains(s.T, fmt.Sprint(s.Ends(runner, verdict.OOMKilled).Evidence), "ran on after the last of those kills")
		})
		s.Works(survivor)
		s.Rest(survivor)
	})
}

// starve has the kernel kill a runner's supervisor for memory, by making it the first choice.
func (s scene) starve(r client.Runner) {
	s.Must(os.WriteFile(fmt.Sprintf("/proc/%d/oom_score_adj", s.runnerPID(r)), []byte("1000"), 0))
	s.hogIn(r)
}

// hogIn lets a process of the host's take memory in a runner's cgroup, until the kernel kills it.
func (s scene) hogIn(r client.Runner) {
	group := "/nereus_*/direct_" + strings.ReplaceAll(r.ID, "-", "_") + "/cgroup.procs"
	v1, _ := filepath.Glob("/sys/fs/cgroup/memory" + group) // the patterns are valid
	v2, _ := filepath.Glob("/sys/fs/cgroup" + group)
	require.Len(s.T, append(v1, v2...), 1)
	err := exec.Command("sh", "-c", `echo $$ >"$0" && ulimit -v 500000 && `+hog, append(v1, v2...)[0]).Run()
	require.EqualError(s.T, err, "signal: killed")
}

// standInRuntime is crun, unless the file beside it holds other commands.
const standInRuntime = `#!/bin/sh
[ "$1" = --version ] || . "$0.instead"
exec crun "$@"
`

func TestDirectRuntimeFaults(t *testing.T) {
	options := cluster.Options{RunnersConfig: `oci_runtime = "/absent/crun"`}
	play(t, options, func(s scene) {
		s.Put(1, scenes.Environment(0))
		inDocker := s.Claim(1)
		s.then("without one, runners get Docker and the cause is told", func(s scene) {
			const cause = `runners.oci_runtime: exec: "/absent/crun"`
			s.RunsIn(link.Docker, inDocker)
			node := s.reportedNode()
			assert.Equal(s.T, client.SandboxDocker, node.Sandbox)
			assert.Contains(s.T, node.SandboxCause, cause)
			assert.False(s.T, node.SandboxChosen)
			s.awaitHealth(s.node, true, cause)
		})

		runtime := filepath.Join(s.Dir, "runtime")
		instead := func(commands string) { s.Must(os.WriteFile(runtime+".instead", []byte(commands), 0o644)) }
		s.Must(os.WriteFile(runtime, []byte(standInRuntime), 0o755))
		instead(`crun "$@"; exit 7`)
		s.whileAgentIsDown(func() { s.editConfig(s.node, "/absent/crun", runtime) })
		failsWith := func(s scene, cause string) {
			s.Put(2, scenes.Environment(1))
			s.Eventually(func(t *assert.CollectT) { assert.Contains(t, fmt.Sprint(causesOf(s.Runners(t, client.Ended))), cause) })
			s.Must(s.Client.DeleteEnvironment(s.Ctx, 2))
			s.Rest(inDocker)
		}
		s.then("one that fails after it has started the container", func(s scene) { failsWith(s, "it exited with code 7") })
		s.then("one that is stuck is ended by the next driver", func(s scene) {
			instead(`setsid sleep 600 & echo $! >"$0.pid"; wait`)
			s.Put(2, scenes.Environment(1))
			var stuck int
			s.Eventually(func(t *assert.CollectT) {
				text, _ := os.ReadFile(runtime + ".pid")
				_, err := fmt.Sscan(string(text), &stuck)
				require.NoError(t, err)
			})
			instead("")
			s.killDriver()
			s.Rest(inDocker)
			assert.ErrorIs(s.T, syscall.Kill(stuck, 0), syscall.ESRCH)
		})

		inDirect := s.Claim(2)
		s.RunsIn(link.Direct, inDirect)
		s.then("once it is uninstalled, runners get Docker", func(s scene) {
			s.Must(os.Rename(runtime, runtime+".away"))
			s.awaitHealth(s.node, true, "runners get Docker's sandbox")
			s.Works(inDirect)
			s.Must(os.Rename(runtime+".away", runtime))
		})
		s.then("the operator chooses Docker while direct runners live", func(s scene) {
			s.whileAgentIsDown(func() { s.editConfig(s.node, "oci_runtime =", "sandbox = \"docker\"\noci_runtime =") })
			s.Works(inDirect, inDocker)
			assert.True(s.T, s.reportedNode().SandboxChosen)
			s.Release(inDirect)
			s.Must(s.Client.DeleteEnvironment(s.Ctx, 2))
			s.Rest(inDocker)
		})
	})
}

func causesOf(ended []client.Runner) (causes []string) {
	for _, r := range ended {
		causes = append(causes, r.Verdict.Cause)
	}
	return causes
}
