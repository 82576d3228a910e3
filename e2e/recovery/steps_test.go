package recovery_test

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/e2e/internal/scenes"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

// stepRun is a run whose second step, with a peer, waits until the test kills its `sleep`. Its third shows what the first two printed.
type stepRun struct {
	scene
	runner client.Runner
	done   chan struct{}
	result client.RunResult
	err    error
}

func (s scene) beginSteps(runner client.Runner) *stepRun {
	isolated := func(command string, files ...client.File) client.Step {
		return client.Step{Program: client.Program{Command: command, TimeLimit: 600}, Isolation: client.Fork, Files: files}
	}
	waiting := isolated("echo second; sleep 711; true")
	waiting.Peer = new(isolated("cat >/dev/null"))
	run := &stepRun{scene: s, runner: runner, done: make(chan struct{})}
	go func() {
		defer close(run.done)
		run.result, run.err = s.Client.RunSteps(s.Ctx, runner.ID, client.StepsRequest{Steps: []client.Step{
			isolated("echo first"), waiting, isolated("cat 0 1", client.File{Path: "0", StdoutOf: new(0)}, client.File{Path: "1", StdoutOf: new(1)}),
		}})
	}()
	return run
}

// sleeper waits for the second step's `sleep`, other than an earlier one.
func (r *stepRun) sleeper(earlier int) (found int) {
	r.T.Helper()
	r.Eventually(func(t *assert.CollectT) {
		for _, pid := range r.TaskProcesses()[r.runner.ID+"-step"] {
			if pid != earlier && cluster.ProcFile(pid, "cmdline") == "sleep\x00711\x00" {
				found = pid
			}
		}
		require.NotZero(t, found)
	})
	return found
}

func (r *stepRun) outcome() []string {
	r.T.Helper()
	<-r.done
	r.Must(r.err)
	return summarize(r.result)
}

// summarize returns the verdict and the stdout of each step that has run.
func summarize(result client.RunResult) (lines []string) {
	for _, step := range result.Steps {
		if !step.Skipped {
			lines = append(lines, strings.Join(strings.Fields(step.Verdict.String()+" "+step.Stdout), " "))
		}
	}
	return lines
}

var wholeRun = []string{"exited 0 first", "exited 0 second", "exited 0 first second"}

func TestIsolatedStepsWithCrun(t *testing.T) { testIsolatedSteps(t, "crun", 3) }

func testIsolatedSteps(t *testing.T, runtime string, kills int) {
	playIn(t, link.Direct, cluster.Options{RunnersConfig: `oci_runtime = "` + runtime + `"`}, func(s scene) {
		spec := scenes.Environment(0)
		spec.CPULimit = 200
		s.Put(1, spec)
		runner := s.Claim(1)
		s.then("a write waits for the step", func(s scene) {
			run := s.beginSteps(runner)
			sleeper := run.sleeper(0)
			impatient, cancel := context.WithTimeout(s.Ctx, 300*time.Millisecond)
			defer cancel()
			update := client.FileUpdate{Copy: []client.File{{Path: "late"}}}
			require.ErrorIs(s.T, s.Client.UpdateFiles(impatient, runner.ID, update), context.DeadlineExceeded)
			s.Must(syscall.Kill(sleeper, syscall.SIGKILL))
			s.Must(s.Client.UpdateFiles(s.Ctx, runner.ID, update))
			require.Equal(s.T, wholeRun, run.outcome())
			s.Rest(runner)
		})
		s.then("the next driver runs the step again, with the stdout that was kept", func(s scene) {
			run := s.beginSteps(runner)
			first := run.sleeper(0)
			s.killDriver()
			s.Must(syscall.Kill(run.sleeper(first), syscall.SIGKILL))
			require.Equal(s.T, wholeRun, run.outcome())
			s.Rest(runner)
		})
		s.then("a driver may die at any point", func(s scene) { s.runsStepsThroughKills(runner, kills) })
		s.then("a coordinator that dies leaves no step", func(s scene) {
			run := s.beginSteps(runner)
			run.sleeper(0)
			s.Must(s.Coordinator.Restart(syscall.SIGKILL))
			<-run.done
			s.Rest(runner)
			s.Works(runner)
		})
		s.then("nor does a driver that nobody asks again", func(s scene) {
			run := s.beginSteps(runner)
			run.sleeper(0)
			driver := s.driverPID()
			s.Must(syscall.Kill(driver, syscall.SIGSTOP)) // so that it cannot clean up
			s.Must(s.Coordinator.Restart(syscall.SIGKILL))
			s.Must(syscall.Kill(driver, syscall.SIGKILL))
			<-run.done
			s.Rest(runner)
			s.Works(runner)
		})
		s.then("Nomad stops a frozen runner", func(s scene) {
			run := s.beginSteps(runner)
			run.sleeper(0)
			s.MustNomad(s.T, "alloc", "stop", "-detach", runner.AllocationID)
			require.Regexp(s.T, `^exited 0 first\|runner_ended \(stopped\)[^|]*$`, strings.Join(run.outcome(), "|"))
			s.AwaitEnd(runner, verdict.Stopped)
		})
		s.Must(s.Client.DeleteEnvironment(s.Ctx, 1))
		s.awaitNothingLeft()
	})
}

// runsStepsThroughKills kills the driver while one short step follows another, and so mostly while one is started or removed.
func (s scene) runsStepsThroughKills(runner client.Runner, kills int) {
	request := client.StepsRequest{Steps: []client.Step{
		{Program: client.Program{Command: "echo built"}},
		{Program: client.Program{Command: "set -C; cat 0 >new && cat new; exit 3"}, Isolation: client.Fork, Files: []client.File{{Path: "0", StdoutOf: new(0)}}},
		{Program: client.Program{Command: "cat 1"}, Isolation: client.Fresh, Files: []client.File{{Path: "1", StdoutOf: new(1)}}},
	}}
	var runs atomic.Int64
	var running sync.WaitGroup
	killing, stop := context.WithCancel(s.Ctx)
	defer running.Wait()
	defer stop()
	running.Go(func() {
		for ; killing.Err() == nil; runs.Add(1) {
			result, err := s.Client.RunSteps(s.Ctx, runner.ID, request)
			if assert.NoError(s.T, err) {
				assert.Equal(s.T, []string{"exited 0 built", "exited 3 built", "exited 0 built"}, summarize(result))
			}
		}
	})
	for range kills {
		before := runs.Load()
		s.Eventually(func(t *assert.CollectT) { assert.Greater(t, runs.Load(), before+1) })
		s.killDriver()
	}
	stop()
	running.Wait()
	s.Rest(runner)
}
