package nomad

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/hashicorp/nomad/api"

	"nereus/coordinator/internal/fleet"
)

// Cluster is what an environment's job depends on, beside the environment.
type Cluster struct {
	// Oversubscription says that a task may reserve less memory than its limit.
	Oversubscription bool
	// schedulerUnreadable says that the token may not read whether that is so.
	schedulerUnreadable bool
	// disconnectBlock says that the servers know the disconnect block, which replaced max_client_disconnect. Old and new
	// servers each drop the other's field without a word, so a job must have the right one.
	disconnectBlock bool
	template        *api.Job
	options         Options
}

const disconnectProbe = `job "probe" {
  group "probe" {
    disconnect { lost_after = "1h" }
    task "probe" { driver = "nereus" }
  }
}`

// Cluster asks Nomad what it can do and how it is set. A wrong guess would rewrite every environment's job and so replace
// all idle runners, so any answer but a clear yes or no is an error.
func (c *Client) Cluster(ctx context.Context) (cluster Cluster, err error) {
	cluster.options = c.options
	cluster.Oversubscription, err = c.allowsOversubscription(ctx)
	if cluster.schedulerUnreadable = errors.Is(err, ErrDenied); err != nil && !cluster.schedulerUnreadable {
		return Cluster{}, fmt.Errorf("read the scheduler's configuration: %w", err)
	}
	if cluster.disconnectBlock, err = c.knowsDisconnectBlock(ctx); err != nil {
		return Cluster{}, fmt.Errorf("have Nomad parse a job: %w", err)
	}
	if c.options.Template != "" {
		if cluster.template, err = c.parse(ctx, c.options.Template); err != nil {
			return Cluster{}, fmt.Errorf("parse the job template: %w", err)
		}
	}
	return cluster, nil
}

func (c *Client) allowsOversubscription(ctx context.Context) (bool, error) {
	answer, err := Read[api.SchedulerConfigurationResponse](ctx, c, "", "/v1/operator/scheduler/configuration")
	switch {
	case err != nil:
		return false, err
	case answer.SchedulerConfig == nil:
		return false, fmt.Errorf("%w: the answer is empty", fleet.ErrNomadRefused)
	}
	return answer.SchedulerConfig.MemoryOversubscriptionEnabled, nil
}

func (c *Client) knowsDisconnectBlock(ctx context.Context) (bool, error) {
	_, err := c.parse(ctx, disconnectProbe)
	if status, body := AnswerOf(err); status == http.StatusBadRequest && strings.Contains(body, `"disconnect"`) {
		return false, nil // the parser names the block that it does not know
	}
	return err == nil, err
}

func (c *Client) parse(ctx context.Context, hcl string) (*api.Job, error) {
	var job api.Job
	return &job, c.write(ctx, func(options *api.WriteOptions) error {
		_, err := c.api.Raw().Write("/v1/jobs/parse", api.JobsParseRequest{JobHCL: hcl}, &job, options)
		return err
	})
}

// Current reports whether Register would write the same job for a stored environment again.
func (c Cluster) Current(stored fleet.Definition) bool {
	_, wanted := c.job(stored.Environment)
	return wanted.Revision == stored.Revision && wanted.Notice == stored.Notice
}
