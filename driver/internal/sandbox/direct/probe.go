package direct

import (
	"context"
	"time"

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

func (c *container) WrittenBytes(context.Context) (int64, error) {
	usage, err := c.root.Usage()
	return usage.Bytes, err
}

func (c *container) Quota() disk.Quota { return c.root }

func (c *container) Sample(context.Context) (engine.Sample, error) {
	used := c.group.Usage()
	if c.State() != sandbox.Running { // asked afterwards, since its cgroup goes with it
		return engine.Sample{}, nil
	}
	return engine.Sample{
		Time: time.Now(), CPU: used.CPU, UserCPU: used.UserCPU, SystemCPU: used.SystemCPU,
		ThrottledPeriods: used.ThrottledPeriods, Throttled: used.Throttled,
		Memory: engine.Memory{Usage: used.Memory, Peak: used.Peak, RSS: used.RSS, Cache: used.Cache, Swap: used.Swap},
	}, nil
}
