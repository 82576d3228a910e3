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
	"nereus/coordinator/internal/traffic"
	"nereus/shared/link"
	"nereus/shared/wire"
)

const (
	// abandonedAfter is how long a run's runner outlives its longest step if the coordinator dies before it can release it.
	abandonedAfter = 2 * time.Minute
	// maxAdmissionCheck is the most room that the memory budget must have for a run to begin. Few runs reach their limits.
	maxAdmissionCheck = 2 << 20
)

// ClaimFunc is like the coordinator's Claim.
type ClaimFunc func(ctx context.Context, claim fleet.Claim, deliver func(link.Task) error) error

// Grader carries out runs. A result's outputs are held on the account that is passed with its plan.
type Grader struct {
	Coordinator *control.Coordinator
	Blobs       *store.Share
	Traffic     *traffic.Meter
	Log         hclog.Logger
	// Cleanup bounds what must also happen when a run's context has ended, such as the release of its runner.
	Cleanup context.Context
}

// RunInFreshRunner claims a runner, carries out the plan in it, and releases it. It adds to the claim what the plan needs.
func (g Grader) RunInFreshRunner(ctx context.Context, obtain ClaimFunc, claim fleet.Claim, plan Plan, memory *budget.Account) (Result, error) {
	if err := admit(plan, memory); err != nil {
		return Result{}, err
	}
	claim.Inactivity, claim.Isolation = plan.longestTimeLimit()+abandonedAfter, plan.Isolates()
	var runnerID string
	err := obtain(ctx, claim, func(claimed link.Task) error {
		runnerID = claimed.ID
		return nil
	})
	if err != nil {
		return Result{}, err
	}
	defer g.release(runnerID, claim.Caller)
	return g.run(ctx, runnerID, plan, memory)
}

// RunInClaimedRunner carries out the plan in a client's runner.
func (g Grader) RunInClaimedRunner(ctx context.Context, runnerID string, plan Plan, memory *budget.Account) (Result, error) {
	if err := admit(plan, memory); err != nil {
		return Result{}, err
	}
	// The driver refuses to isolate a step in a busy runner, but that may come too late to leave the runner unchanged.
	if isolatesFirst := plan.Steps[0].Isolated() && len(plan.Files) == 0; plan.Isolates() && !isolatesFirst {
		if err := g.requireQuiet(ctx, runnerID); err != nil {
			return Result{}, err
		}
	}
	return g.run(ctx, runnerID, plan, memory)
}

// admit refuses a run that would fail on its first outputs, before it costs a runner or changes one.
func admit(plan Plan, memory *budget.Account) error {
	firstOutputs := min(2*plan.OutputLimit, maxAdmissionCheck)
	if err := memory.Take(firstOutputs); err != nil {
		return err
	}
	memory.Return(firstOutputs)
	return nil
}

func (g Grader) requireQuiet(ctx context.Context, runnerID string) error {
	ctx, cancel := context.WithTimeout(ctx, g.Coordinator.Patience())
	defer cancel()
	runner, err := g.Coordinator.Runner(ctx, runnerID)
	for _, program := range runner.Executions {
		if program.Phase == wire.Running {
			return wire.Failf(wire.Conflict, "no step can be isolated while execution %s runs", program.ID)
		}
	}
	return err
}

func (g Grader) run(ctx context.Context, runnerID string, plan Plan, memory *budget.Account) (Result, error) {
	locating, cancel := context.WithTimeout(ctx, g.Coordinator.Patience())
	defer cancel()
	abilities, err := g.Coordinator.Abilities(locating, runnerID)
	if err != nil {
		return Result{}, err
	}
	if err := plan.checkAgainst(abilities); err != nil {
		return Result{}, err
	}
	runner := execution.Runner{Coordinator: g.Coordinator, Blobs: g.Blobs, Traffic: g.Traffic, ID: runnerID}
	return (&run{plan: plan, runner: runner, outputs: newOutputs(memory, MaxOutput), cleanup: g.cleanup}).carryOut(ctx)
}

func (g Grader) cleanup() (context.Context, context.CancelFunc) {
	return context.WithTimeout(g.Cleanup, g.Coordinator.Patience())
}

func (g Grader) release(runnerID, caller string) {
	ctx, cancel := g.cleanup()
	defer cancel()
	err := g.Coordinator.Release(ctx, runnerID)
	if _, gone := errors.AsType[*control.GoneError](err); err != nil && !gone {
		g.Log.Warn("a run's runner is left to its inactivity timeout", "runner_id", runnerID, "caller", caller, "error", err)
	}
}
