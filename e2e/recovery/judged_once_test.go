package recovery_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/e2e/internal/scenes"
	"nereus/shared/verdict"
)

const ownMemoryLimit = "oom_killed: the memory limit of 64 MB was reached"

func (s scene) detach(r client.Runner, command string) (executionID string) {
	s.T.Helper()
	request := client.Command(command)
	request.Detached = true
	prepared, err := s.Client.Execute(s.Ctx, r.ID, request)
	s.Must(err)
	return prepared.ExecutionID
}

// executionVerdicts returns the stored verdicts of a runner's executions, by their ids.
func (s scene) executionVerdicts(t require.TestingT, r client.Runner) map[string]verdict.Verdict {
	record, err := s.Client.Runner(s.Ctx, r.ID)
	require.NoError(t, err)
	verdicts := map[string]verdict.Verdict{}
	for _, execution := range record.Executions {
		if execution.Verdict != nil {
			verdicts[execution.ID] = *execution.Verdict
		}
	}
	return verdicts
}

func (s scene) awaitExecution(r client.Runner, id string) (v verdict.Verdict) {
	s.T.Helper()
	s.Eventually(func(t *assert.CollectT) {
		verdicts := s.executionVerdicts(t, r)
		require.Contains(t, verdicts, id)
		v = verdicts[id]
	})
	return v
}

func TestMemoryKillsAreJudgedOnceForTheRightExecution(t *testing.T) {
	playInEach(t, cluster.Options{}, func(s scene) {
		s.Put(1, scenes.Environment(0))

		s.then("a driver's restart changes no stored verdict", func(s scene) {
			r := s.Claim(1)
			early := s.detach(r, "echo early")
			s.awaitExecution(r, early)
			for range 300 {
				require.Equal(s.T, "exited 137", s.Exec(r, "exit 137").Verdict.String())
			}
			require.Equal(s.T, ownMemoryLimit, s.Exec(r, hog).Verdict.String())
			sleeper := s.detach(r, onCue("exit 5"))
			before := s.executionVerdicts(s.T, r)

			s.killDriver()
			s.cueRunner(r)
			// The new driver hears of this ending no sooner than of the supervisor's whole list.
			require.Equal(s.T, "exited 5", s.awaitExecution(r, sleeper).String())
			after := s.executionVerdicts(s.T, r)
			delete(after, sleeper)
			require.Equal(s.T, before, after)

			output, err := s.Client.Output(s.Ctx, r.ID, early, client.Offsets{})
			s.Must(err)
			require.Equal(s.T, "early\r\n", string(output.Stdout.Content), "attached executions do not push out a detached one")
		})

		s.then("one kill explains one ending", func(s scene) {
			for _, restart := range []bool{false, true} {
				r := s.Claim(1)
				quitter := s.detach(r, onCue("exit 137"))
				require.Equal(s.T, ownMemoryLimit, s.Exec(r, hog).Verdict.String())
				if restart {
					s.killDriver()
				}
				s.cueRunner(r)
				require.Equal(s.T, "exited 137", s.awaitExecution(r, quitter).String(), "restart: %v", restart)
			}
		})

		s.then("a kill that either may have suffered is inferred", func(s scene) {
			r := s.Claim(1)
			quitter := s.detach(r, onCue("exit 137"))
			require.Equal(s.T, "exited 0", s.Exec(r, "tail /dev/zero; true").Verdict.String())
			s.cueRunner(r)
			v := s.awaitExecution(r, quitter)
			require.Equal(s.T, verdict.OOMKilled, v.Reason)
			require.True(s.T, v.Inferred)
		})

		s.then("a plain task's earlier kill is inferred", func(s scene) {
			s.submit("quitter", 1, shell("(tail /dev/zero); sleep 5; exit 137"))
			require.True(s.T, s.verdict("quitter", verdict.OOMKilled).Inferred)
		})
	})
}
