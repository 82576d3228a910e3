package recovery_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/e2e/internal/scenes"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

// Each step of a direct start makes a file, which a step of the removal takes away. These are patterns below the
// driver's folder, or absolute.
var (
	tracesOfASlot = map[string]string{
		"image's folder": "rootfs/images/*",
		"slot's folder":  "rootfs/slots/*",
		"disk's file":    "rootfs/slots/*/disk.ext4",
	}
	tracesOfASandbox = map[string]string{
		"socket":          "runners/*",
		"bundle":          "direct/sandboxes/*",
		"layer":           "rootfs/slots/*/disk/*/upper",
		"runtime's state": "direct/state/*-*",
		"cgroup":          memoryCgroups() + "/nereus_*/direct_*",
		"pid file":        "direct/sandboxes/*/pid",
	}
)

func memoryCgroups() string {
	if _, err := os.Stat("/sys/fs/cgroup/memory"); err == nil {
		return "/sys/fs/cgroup/memory"
	}
	return "/sys/fs/cgroup"
}

// killDriverWhen kills the driver the moment that a trace appears, or else vanishes, while work is under way.
func (s scene) killDriverWhen(trace string, appears bool, work func() error) {
	s.T.Helper()
	if !filepath.IsAbs(trace) {
		trace = filepath.Join(s.node.DriverDir, trace)
	}
	reached := func() bool {
		found, _ := filepath.Glob(trace) // the patterns are valid
		return len(found) > 0 == appears
	}
	driver := s.driverPID()
	require.False(s.T, reached(), trace)
	var working errgroup.Group
	working.Go(work)
	// With a pause between two looks, the driver would be several steps further.
	for deadline := time.Now().Add(time.Minute); !reached(); {
		require.True(s.T, time.Now().Before(deadline), "nothing happened to %s", trace)
	}
	s.Must(syscall.Kill(driver, syscall.SIGKILL))
	s.Must(working.Wait())
}

// claimInto returns work that stores the id of a claimed runner.
func (s scene) claimInto(runnerID *string) func() error {
	return func() error {
		claim, err := s.Client.Claim(s.Ctx, client.ClaimRequest{EnvironmentID: 1})
		*runnerID = claim.RunnerID
		return err
	}
}

func TestDriverIsKilledAtEachStepOfASandbox(t *testing.T) {
	playIn(t, link.Direct, cluster.Options{CoordinatorEnv: []string{"NEREUS_POOL_SHRINK_AFTER=1h"}}, func(s scene) {
		s.Put(1, scenes.Environment(0))
		s.Release(s.Claim(1))
		s.Rest()
		for name, trace := range tracesOfASandbox {
			s.then(name, func(s scene) {
				var id string
				s.killDriverWhen(trace, true, s.claimInto(&id))
				runner := s.Mark(id)
				s.Rest(runner)
				s.Works(runner)
				assert.Equal(s.T, ownMemoryLimit, s.Exec(runner, hog).Verdict.String())

				s.Exec(runner, "touch $(seq 2000)") // so that the removal takes a while
				s.killDriverWhen(trace, false, func() error { return s.Client.Release(s.Ctx, id) })
				s.Ends(runner, verdict.Released)
				s.Rest()
			})
		}
		s.Must(s.Client.DeleteEnvironment(s.Ctx, 1))
		s.awaitNothingLeft()
	})
}

func TestDriverIsKilledAtEachStepOfASlot(t *testing.T) {
	playIn(t, link.Direct, cluster.Options{}, func(s scene) {
		for name, trace := range tracesOfASlot {
			s.then(name, func(s scene) {
				s.Put(1, scenes.Environment(0))
				var id string
				s.killDriverWhen(trace, true, s.claimInto(&id))
				runner := s.Mark(id)
				s.Rest(runner)
				s.Works(runner)

				s.run("bystander", forever) // a driver sweeps much sooner once Nomad has named any task
				s.killDriverWhen(trace, false, func() error { return s.Client.DeleteEnvironment(s.Ctx, 1) })
				s.purge("bystander")
				s.awaitNothingLeft()
				s.Rest()
			})
		}
	})
}

// gate is a script in the place of the OCI runtime, which waits before or after the real one while a file exists.
const gate = `#!/bin/sh
wait_at() { while [ -e %[1]s/$1 ]; do : >%[1]s/waiting; sleep 0.05; done; }
[ "$1" != --version ] || exec %[2]s --version
wait_at before
%[2]s "$@" || exit
wait_at after
`

// gateRuntime returns a function that holds every start at a point until during has returned. begin must cause a start.
func (s scene) gateRuntime() (hold func(point string, begin, during func())) {
	dir := filepath.Join(s.Dir, "gate")
	crun, err := exec.LookPath("crun")
	s.Must(err)
	s.Must(os.Mkdir(dir, 0o755))
	s.Must(os.WriteFile(filepath.Join(dir, "crun"), fmt.Appendf(nil, gate, dir, crun), 0o755))
	s.whileAgentIsDown(func() { s.node.Agent.Env = append(s.node.Agent.Env, "PATH="+dir+":"+os.Getenv("PATH")) })
	return func(point string, begin, during func()) {
		s.Must(os.RemoveAll(filepath.Join(dir, "waiting")))
		s.Must(os.WriteFile(filepath.Join(dir, point), nil, 0o644))
		begin()
		s.Eventually(func(t *assert.CollectT) { assert.FileExists(t, filepath.Join(dir, "waiting")) })
		during()
		s.Must(os.Remove(filepath.Join(dir, point)))
	}
}

func TestRuntimeOutlivesWhoCalledIt(t *testing.T) {
	playIn(t, link.Direct, cluster.Options{}, func(s scene) {
		hold, size := s.gateRuntime(), 0
		grow := func() { size++; s.Put(1, scenes.Environment(size)) }
		for _, point := range []string{"before", "after"} {
			s.then("the driver dies "+point+" it has started the container", func(s scene) {
				hold(point, grow, s.killDriver)
				s.Rest()
				assert.Empty(s.T, s.Runners(s.T, client.Ended), "it was not adopted")
			})
		}
		s.then("the agent dies", func(s scene) {
			hold("before", grow, func() { s.Must(s.node.Agent.Stop(syscall.SIGKILL)) })
			s.Eventually(func(t *assert.CollectT) {
				for _, r := range s.Runners(t, client.Starting) {
					_, err := s.RunnerPID(r.ID)
					require.NoError(t, err)
				}
				require.Len(t, s.TaskProcesses(), size)
			})
			assert.Len(s.T, s.Runners(s.T, client.Idle), size-1, "a runner that Nomad does not know was offered")
			s.Must(s.node.Agent.Start())
			s.Rest()
		})
		s.then("the slot is purged while no driver runs", func(s scene) {
			hold("before", grow, func() {
				driver := s.driverPID()
				s.Must(s.node.Agent.Stop(syscall.SIGKILL))
				s.Must(syscall.Kill(driver, syscall.SIGKILL))
				s.Must(s.Client.DeleteEnvironment(s.Ctx, 1))
			})
			s.Must(s.node.Agent.Start())
			s.awaitNothingLeft()
		})
	})
}
