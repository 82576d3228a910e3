package nomad

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/hashicorp/nomad/api"

	"nereus/shared/link"
)

// lossPrefix is the folder of Nomad variables that hold the runners of lost nodes, whose journals are out of reach.
const lossPrefix = "nereus/lost/"

type lossVariable struct {
	Path  string
	Items struct {
		Format string `json:"format"`
		Runner string `json:"runner"` // link.Task as JSON
	}
}

// RecordLoss stores a runner with its verdict. For a token without rights on variables, the error is ErrDenied.
func (c *Client) RecordLoss(ctx context.Context, runner link.Task) error {
	variable := lossVariable{Path: lossPrefix + runner.ID}
	variable.Items.Format, variable.Items.Runner = format, encode(runner)
	return c.purges.run(ctx, func() error {
		return c.write(ctx, func(options *api.WriteOptions) error {
			_, err := c.api.Raw().Write("/v1/var/"+variable.Path, variable, nil, options)
			return err
		})
	})
}

// DeleteLoss removes what RecordLoss stored.
func (c *Client) DeleteLoss(ctx context.Context, runnerID string) error {
	return c.purges.run(ctx, func() error {
		return c.write(ctx, func(options *api.WriteOptions) error {
			_, err := c.api.Variables().Delete(lossPrefix+runnerID, options)
			return err
		})
	})
}

// losses reads what RecordLoss stored, but for the runners that the caller knows. It passes over a variable that this
// release cannot decode: its slot has been stopped, so the runner ends in any case.
func (c *Client) losses(ctx context.Context, known func(runnerID string) bool) ([]link.Task, error) {
	names, err := Read[[]lossVariable](ctx, c, "", "/v1/vars?prefix="+lossPrefix)
	if errors.Is(err, ErrDenied) {
		return nil, nil // a token without rights on variables cannot have stored any
	} else if err != nil {
		return nil, fmt.Errorf("list the verdicts of lost runners: %w", err)
	}
	var runners []link.Task
	for _, name := range names {
		if known(strings.TrimPrefix(name.Path, lossPrefix)) {
			continue
		}
		variable, _, err := Get[lossVariable](ctx, c, "", "/v1/var/"+name.Path)
		if err != nil {
			return nil, fmt.Errorf("read variable %s: %w", name.Path, err)
		}
		var runner link.Task
		if variable.Items.Format == format && json.Unmarshal([]byte(variable.Items.Runner), &runner) == nil {
			runners = append(runners, runner)
		}
	}
	return runners, nil
}
