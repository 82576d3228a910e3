package nomad

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/hashicorp/nomad/api"

	"nereus/coordinator/internal/fleet"
	"nereus/shared/link"
)

// lossPrefix is the folder of Nomad variables that hold the runners of lost nodes, whose journals are out of reach.
//
// A leader that is paused may send such a write long after another has taken over, and Nomad cannot refuse it. So each loss
// names its writer's term, and is void if a later term had begun before the write. Every reader comes to the same result.
const lossPrefix = "nereus/lost/"

// RecordLoss stores a runner with its verdict, unless a loss that counts is stored already. If the term has ended, the error
// is fleet.ErrDeposed. For a token without rights on variables, it is ErrDenied.
func (c *Client) RecordLoss(ctx context.Context, runner link.Task, term uint64) error {
	items := api.VariableItems{"format": format, "runner": encode(runner), "term": strconv.FormatUint(term, 10)}
	return c.purges.run(ctx, func() error {
		for {
			stored, err := c.swapVariable(ctx, api.Variable{Path: lossPrefix + runner.ID, Items: items})
			if conflict, ok := errors.AsType[api.ErrCASConflict](err); ok {
				stored = conflict.Conflict
			} else if err != nil {
				return err
			}
			lead, err := c.lead(ctx)
			if err != nil || !isVoid(*stored, lead) {
				return err
			}
			if err := c.deleteVoidLoss(ctx, *stored); err != nil {
				return err
			}
			if lead.Term != term {
				return fleet.ErrDeposed
			}
		}
	})
}

// isVoid needs a lead that was read after the loss. A loss without a term is from a release that had none.
func isVoid(loss api.Variable, lead Lead) bool {
	term, err := strconv.ParseUint(loss.Items["term"], 10, 64)
	return err == nil && lead.endedBefore(term, loss.CreateIndex)
}

// deleteVoidLoss spares a loss that has taken the void one's place.
func (c *Client) deleteVoidLoss(ctx context.Context, loss api.Variable) error {
	err := c.write(ctx, func(options *api.WriteOptions) error {
		_, err := c.api.Variables().CheckedDelete(loss.Path, loss.ModifyIndex, options)
		return err
	})
	if errors.Is(err, ErrConflict) {
		return nil
	}
	return err
}

// DeleteLoss removes what RecordLoss stored.
func (c *Client) DeleteLoss(ctx context.Context, runnerID string) error {
	return c.purges.run(ctx, func() error { return c.deleteVariable(ctx, lossPrefix+runnerID) })
}

// UnknownLosses returns the ids of the runners for which a loss is stored, void or not, but for those that the caller knows.
func (c *Client) UnknownLosses(ctx context.Context, known func(runnerID string) bool) (runnerIDs []string, err error) {
	variables, _, err := c.variables(ctx, lossPrefix)
	if errors.Is(err, ErrDenied) {
		return nil, nil // a token without rights on variables cannot have stored any
	} else if err != nil {
		return nil, fmt.Errorf("list the verdicts of lost runners: %w", err)
	}
	for _, variable := range variables {
		if id := strings.TrimPrefix(variable.Path, lossPrefix); !known(id) {
			runnerIDs = append(runnerIDs, id)
		}
	}
	return runnerIDs, nil
}

// losses reads the unknown losses that count, and deletes the void ones. It passes over a variable that this release cannot
// decode: its slot has been stopped, so the runner ends in any case.
func (c *Client) losses(ctx context.Context, known func(runnerID string) bool) ([]link.Task, error) {
	ids, err := c.UnknownLosses(ctx, known)
	if len(ids) == 0 {
		return nil, err
	}
	variables := make([]api.Variable, len(ids))
	for i, id := range ids {
		if variables[i], _, err = c.variable(ctx, lossPrefix+id); err != nil {
			return nil, fmt.Errorf("read variable %s: %w", lossPrefix+id, err)
		}
	}
	lead, err := c.lead(ctx)
	if err != nil {
		return nil, fmt.Errorf("read variable %s: %w", leadPath, err)
	}
	var runners []link.Task
	for _, variable := range variables {
		var runner link.Task
		if isVoid(variable, lead) {
			_ = c.deleteVoidLoss(ctx, variable) // the next list tries again
		} else if variable.Items["format"] == format && json.Unmarshal([]byte(variable.Items["runner"]), &runner) == nil {
			runners = append(runners, runner)
		}
	}
	return runners, nil
}
