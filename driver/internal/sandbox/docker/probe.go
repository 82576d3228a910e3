package docker

import (
	"context"

	"nereus/driver/internal/cgroup"
	"nereus/driver/internal/disk"
	"nereus/driver/internal/engine"
	"nereus/driver/internal/sandbox"
)

func (c *container) Memory() cgroup.Memory {
	if meter := c.currentMeter(); meter != nil {
		return meter.Read()
	}
	return cgroup.Memory{Kills: c.config.KnownKills}
}

func (c *container) Quota() disk.Quota { return nil }

func (c *container) Sample(ctx context.Context) (engine.Sample, error) {
	return c.host.engine.Sample(ctx, c.reference())
}

func (c *container) Address(ctx context.Context) (string, error) {
	found, err := c.host.engine.Inspect(ctx, c.reference())
	return found.Address, err
}

func (c *container) Exec(ctx context.Context, command []string, terminal bool) (sandbox.Process, error) {
	process, err := c.host.engine.Exec(ctx, c.reference(), command, terminal)
	if err != nil {
		return nil, err
	}
	return process, nil
}
