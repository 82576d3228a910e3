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
	from, originErr := s.originOf(w, request.Environment, request.SnapshotID)
	wait, waitErr := waitOf(request.Wait)
	claim, callerErr := w.claimAs(fleet.Claim{Environment: from.environment, Wait: wait})
	if err := cmp.Or(originErr, waitErr, callerErr); err != nil {
		return err
	}
	return s.answerRun(w, &request.stepsRequest, warnings, func(ctx context.Context, plan grading.Plan) (grading.Result, error) {
		result, err := s.grader(w).RunInFreshRunner(ctx, from.claim, claim, plan, w.memory)
		if errors.Is(err, fleet.ErrCannotIsolate) {
			err = fmt.Errorf("steps[%d].isolation: %w: %s", slices.IndexFunc(plan.Steps, grading.Step.Isolated), err, s.whyNoIsolation(ctx, from.environment))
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
		return s.grader(w).RunInClaimedRunner(ctx, r.PathValue("runnerId"), plan, w.memory)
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
	if err = requireBlobs(ctx, s.share(w), plan.FileLists()...); err == nil {
		done := s.lifetime.needNode()
		answer.Result, err = carryOut(ctx, plan)
		done()
	}
	if err != nil {
		return s.lifetime.blameShutdown(err)
	}
	return w.streamAnswer(answer.write)
}

func (s *Server) grader(w *exchange) grading.Grader {
	return grading.Grader{Coordinator: s.coordinator, Blobs: s.share(w), Traffic: s.options.Traffic, Log: s.log, Cleanup: s.lifetime.cleanup}
}

// whyNoIsolation says why an environment's runners cannot isolate steps.
func (s *Server) whyNoIsolation(ctx context.Context, environment int) string {
	if why := s.whyNotDirect(ctx, environment); why != "" {
		return why
	}
	for _, node := range s.coordinator.Status().Nodes {
		if problem := node.Report.IsolationProblem; problem != "" {
			return fmt.Sprintf("on node %s, %s", node.Name, problem)
		}
	}
	return olderDriver
}

// whyNotDirect is empty for an environment that has no runner in Docker's sandbox.
func (s *Server) whyNotDirect(ctx context.Context, environment int) string {
	if pool, _ := s.coordinator.Environment(ctx, environment, false); pool.Docker > 0 {
		return "its runners are in Docker's sandbox, as " + whyDocker(pool.Runtime, s.coordinator.Status().Nodes)
	}
	return ""
}
