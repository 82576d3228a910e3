package api

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"nereus/coordinator/client"
	"nereus/coordinator/internal/fleet"
	"nereus/shared/link"
)

// runSlack is how long a run's runner outlives its longest step if the coordinator dies before it can release it.
const runSlack = 2 * time.Minute

func (s *Server) run(w http.ResponseWriter, r *http.Request) error {
	var request struct {
		client.RunRequest
		Environment *int `json:"executionEnvironmentId"`
	}
	if err := s.readBody(w, r, maxFilesSize, &request); err != nil {
		return err
	}
	environment, environmentErr := requestedEnvironment(request.Environment)
	plan, err := planRun(request.RunRequest)
	if err := cmp.Or(environmentErr, err); err != nil {
		return err
	}
	ctx, cancel := until(r.Context(), s.lifetime.working)
	defer cancel()
	result, err := s.runInFreshRunner(ctx, environment, plan)
	if err != nil && s.lifetime.working.Err() != nil {
		return errShuttingDown
	}
	if err != nil {
		return err
	}
	return s.answer(w, r, result)
}

func (s *Server) runInFreshRunner(ctx context.Context, environment int, plan runPlan) (client.RunResult, error) {
	var runnerID string
	err := s.coordinator.Claim(ctx, fleet.Claim{Environment: environment, Inactivity: plan.longestStep + runSlack}, func(runner link.Task) error {
		runnerID = runner.ID
		return nil
	})
	if err != nil {
		return client.RunResult{}, err
	}
	defer func() {
		if err := s.coordinator.Release(s.lifetime.tidying, runnerID); err != nil && refusalOf(err).Status != http.StatusGone {
			s.log.Warn("a run's runner is left to its inactivity timeout", "runner_id", runnerID, "error", err)
		}
	}()
	return grade(ctx, s.runner(runnerID), plan)
}
