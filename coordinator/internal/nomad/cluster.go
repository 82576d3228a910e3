package nomad

import (
	"context"
	"errors"
	"fmt"

	"github.com/hashicorp/nomad/api"

	"nereus/coordinator/internal/fleet"
)

// Cluster is what an environment's job depends on, beside the environment.
type Cluster struct {
	// Oversubscription says that a task may reserve less memory than its limit.
	Oversubscription bool
	// schedulerHidden says that the token may not read whether that is so.
	schedulerHidden bool
	// disconnectBlock says that the servers know the successor of max_client_disconnect. Each version silently drops
	// the field of the other.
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

// Cluster asks Nomad what it can do and how it is set.
func (c *Client) Cluster(ctx context.Context) (Cluster, error) {
	cluster := Cluster{options: c.options}
	scheduler, _, err := Get[api.SchedulerConfigurationResponse](ctx, c, "", "/v1/operator/scheduler/configuration")
	if cluster.schedulerHidden = forbidden(err); err != nil && !cluster.schedulerHidden {
		return Cluster{}, fmt.Errorf("read the scheduler's configuration: %w", err)
	}
	cluster.Oversubscription = scheduler.SchedulerConfig != nil && scheduler.SchedulerConfig.MemoryOversubscriptionEnabled

	_, err = c.parse(ctx, disconnectProbe)
	if cluster.disconnectBlock = err == nil; errors.Is(err, fleet.ErrNomadUnreachable) || forbidden(err) {
		return Cluster{}, fmt.Errorf("have Nomad parse a job: %w", err)
	}
	if c.options.Template != "" {
		if cluster.template, err = c.parse(ctx, c.options.Template); err != nil {
			return Cluster{}, fmt.Errorf("parse the job template: %w", err)
		}
	}
	return cluster, nil
}

func (c *Client) parse(ctx context.Context, hcl string) (*api.Job, error) {
	var job api.Job
	return &job, c.write(ctx, func(options *api.WriteOptions) error {
		_, err := c.api.Raw().Write("/v1/jobs/parse", api.JobsParseRequest{JobHCL: hcl}, &job, options)
		return err
	})
}

// Current reports whether a stored environment is as this cluster and these options would have it.
func (c Cluster) Current(stored fleet.Definition) bool {
	_, wanted := c.job(stored.Environment)
	return wanted.Revision == stored.Revision && wanted.Notice == stored.Notice
}
