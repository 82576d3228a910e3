package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"nereus/coordinator/internal/fleet"
	"nereus/coordinator/internal/grading"
)

func (s *Server) run(w *exchange, r *http.Request) error {
	var request runRequest
	warnings, err := w.readBodyWithWarnings(maxFilesSize, &request)
	if err != nil {
		return err
	}
	environment, environmentErr := requestedEnvironment(request.Environment)
	wait, waitErr := waitOf(request.Wait)
	if err := cmp.Or(environmentErr, waitErr); err != nil {
		return err
	}
	return s.answerRun(w, &request.stepsRequest, warnings, func(ctx context.Context, plan grading.Plan) (grading.Result, error) {
		result, err := s.grader().RunInFreshRunner(ctx, fleet.Claim{Environment: environment, Wait: wait}, plan, w.memory)
		if errors.Is(err, fleet.ErrCannotIsolate) {
			err = fmt.Errorf("steps[%d].isolation: %w: %s", slices.IndexFunc(plan.Steps, grading.Step.Isolated), err, s.whyNoIsolation(ctx, environment))
		}
		return result, err
	})
}

func (s *Server) runSteps(w *exchange, r *http.Request) error {
	var request stepsRequest
	warnings, err := w.readBodyWithWarnings(maxFilesSize, &request)
	if err != nil {
		return err
	}
	return s.answerRun(w, &request, warnings, func(ctx context.Context, plan grading.Plan) (grading.Result, error) {
		return s.grader().RunInClaimedRunner(ctx, r.PathValue("runnerId"), plan, w.memory)
	})
}

func (s *Server) answerRun(
	w *exchange, request *stepsRequest, warnings []string, carryOut func(context.Context, grading.Plan) (grading.Result, error),
) error {
	plan, err := request.plan()
	if err != nil {
		return err
	}
	answer := runAnswer{encoding: request.Encoding, warnings: warnings}
	*request = stepsRequest{} // the plan has its own copy of each stdin
	ctx, cancel := until(w.request.Context(), s.lifetime.working)
	defer cancel()
	if err = s.requireBlobs(ctx, plan.FileLists()...); err == nil {
		done := s.lifetime.needNode()
		answer.Result, err = carryOut(ctx, plan)
		done()
	}
	if err != nil {
		return s.lifetime.blameShutdown(err)
	}
	return w.streamAnswer(answer.write)
}

func (s *Server) grader() grading.Grader {
	return grading.Grader{Coordinator: s.coordinator, Blobs: s.options.Store, Log: s.log, Cleanup: s.lifetime.cleanup}
}

// whyNoIsolation says why an environment's runners cannot isolate steps.
func (s *Server) whyNoIsolation(ctx context.Context, environment int) string {
	nodes := s.coordinator.Status().Nodes
	if pool, _ := s.coordinator.Environment(ctx, environment, false); pool.Docker > 0 {
		return "its runners are in Docker's sandbox, as " + whyDocker(pool.Runtime, nodes)
	}
	for _, node := range nodes {
		if problem := node.Report.IsolationProblem; problem != "" {
			return fmt.Sprintf("on node %s, %s", node.Name, problem)
		}
	}
	return "an older driver has started its runners"
}
