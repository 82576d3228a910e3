package scenes

import (
	"net/http"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/internal/reasons"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

// Claim returns a marked runner of an environment.
func (s Scene) Claim(environment int) client.Runner {
	s.T.Helper()
	return s.ClaimWith(client.ClaimRequest{EnvironmentID: environment})
}

// ClaimWith returns a marked runner for the request.
func (s Scene) ClaimWith(request client.ClaimRequest) client.Runner {
	s.T.Helper()
	claim, err := s.Client.Claim(s.Ctx, request)
	s.Must(err)
	return s.Mark(claim.RunnerID)
}

// Mark checks that nobody has had the runner before, and leaves a file in it that names it.
func (s Scene) Mark(runnerID string) client.Runner {
	s.T.Helper()
	files, err := s.Client.ListFiles(s.Ctx, runnerID, client.ListRequest{})
	s.Must(err)
	require.Empty(s.T, files, "runner %s was handed out before", runnerID)
	s.Must(s.Client.UpdateFiles(s.Ctx, runnerID, client.FileUpdate{Copy: []client.File{{Path: "mine", Content: []byte(runnerID)}}}))
	return s.Runner(runnerID)
}

// Runner returns a runner's present record.
func (s Scene) Runner(id string) client.Runner {
	s.T.Helper()
	r, err := s.Client.Runner(s.Ctx, id)
	s.Must(err)
	return r
}

// Runners lists the runners in a state. Inside Eventually, t is the check's own.
func (s Scene) Runners(t require.TestingT, state client.State) []client.Runner {
	runners, err := s.Client.AllRunners(s.Ctx, client.RunnerFilter{State: state})
	require.NoError(t, err)
	return runners
}

// Release gives a runner back.
func (s Scene) Release(r client.Runner) {
	s.T.Helper()
	s.Must(s.Client.Release(s.Ctx, r.ID))
}

// Exec runs a shell command to its end.
func (s Scene) Exec(r client.Runner, command string) client.Result {
	s.T.Helper()
	result, err := s.Client.Exec(s.Ctx, r.ID, client.Command(command))
	s.Must(err)
	return result
}

// Works checks that each runner runs programs, and is the one that was marked.
func (s Scene) Works(runners ...client.Runner) {
	s.T.Helper()
	for _, r := range runners {
		result := s.Exec(r, "cat mine")
		require.Equal(s.T, "exited 0 "+r.ID, result.Verdict.String()+" "+result.Stdout)
	}
}

// RunsIn checks the sandbox of each runner, as the kernel shows it.
func (s Scene) RunsIn(want link.Sandbox, runners ...client.Runner) {
	s.T.Helper()
	for _, r := range runners {
		got, err := s.RunnerSandbox(r.ID)
		s.Must(err)
		require.Equal(s.T, want, got, "the sandbox of runner %s on %s", r.ID, r.NodeName)
	}
}

// AwaitEnd waits for the runner's verdict, and checks its reason.
func (s Scene) AwaitEnd(r client.Runner, reason verdict.Reason) (v verdict.Verdict) {
	s.T.Helper()
	s.Eventually(func(t *assert.CollectT) {
		ended, err := s.Client.Runner(s.Ctx, r.ID)
		require.NoError(t, err)
		require.NotNil(t, ended.Verdict, "it is %s", ended.State)
		if v = *ended.Verdict; reasons.RefinesStopped(reason) {
			require.NotEqual(t, verdict.Stopped, v.Reason, "%+v", v)
		}
	})
	require.Equal(s.T, reason, v.Reason, "%+v", v)
	assert.NotEmpty(s.T, v.Evidence)
	return v
}

// Ends is AwaitEnd, and also checks that using the runner is a 410 that names the reason.
func (s Scene) Ends(r client.Runner, reason verdict.Reason) verdict.Verdict {
	s.T.Helper()
	v := s.AwaitEnd(r, reason)
	_, err := s.Client.Execute(s.Ctx, r.ID, client.Command("true"))
	assert.Equal(s.T, http.StatusGone, client.StatusOf(err), "%v", err)
	assert.ErrorContains(s.T, err, string(reason))
	return v
}
