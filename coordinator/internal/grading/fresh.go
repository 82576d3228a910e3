package grading

import (
	"context"
	"errors"
	"time"

	"github.com/hashicorp/go-hclog"

	"nereus/coordinator/internal/budget"
	"nereus/coordinator/internal/control"
	"nereus/coordinator/internal/execution"
	"nereus/coordinator/internal/fleet"
	"nereus/coordinator/internal/store"
	"nereus/shared/link"
)

const (
	// abandonedAfter is how long a run's runner outlives its longest step if the coordinator dies before it can release it.
	abandonedAfter = 2 * time.Minute
	// maxAdmissionCheck is the most room that the memory budget must have for a run to begin. Few runs reach their limits.
	maxAdmissionCheck = 2 << 20
)

// Grader gives each run a runner of its own.
type Grader struct {
	Coordinator *control.Coordinator
	Blobs       *store.Store
	Log         hclog.Logger
	// Cleanup bounds the release of a runner, which must also happen when the run's context has ended.
	Cleanup context.Context
}

// RunInFreshRunner claims a runner of an environment, carries out the plan in it, and releases it.
func (g Grader) RunInFreshRunner(ctx context.Context, environment int, plan Plan, memory *budget.Account) (Result, error) {
	// A run that would fail on its first outputs is refused before it costs a runner.
	firstOutputs := min(2*plan.OutputLimit, maxAdmissionCheck)
	if err := memory.Take(firstOutputs); err != nil {
		return Result{}, err
	}
	memory.Return(firstOutputs)

	claim := fleet.Claim{Environment: environment, Wait: plan.Wait}
	for _, step := range plan.Steps {
		claim.Inactivity = max(claim.Inactivity, step.Spec.TimeLimit+abandonedAfter)
	}
	runner := execution.Runner{Coordinator: g.Coordinator, Blobs: g.Blobs}
	err := g.Coordinator.Claim(ctx, claim, func(claimed link.Task) error {
		runner.ID = claimed.ID
		return nil
	})
	if err != nil {
		return Result{}, err
	}
	defer g.release(runner.ID)
	return Run(ctx, runner, plan, memory)
}

func (g Grader) release(runnerID string) {
	ctx, cancel := context.WithTimeout(g.Cleanup, g.Coordinator.Patience())
	defer cancel()
	err := g.Coordinator.Release(ctx, runnerID)
	if _, gone := errors.AsType[*control.GoneError](err); err != nil && !gone {
		g.Log.Warn("a run's runner is left to its inactivity timeout", "runner_id", runnerID, "error", err)
	}
}
