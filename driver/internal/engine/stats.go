package engine

import (
	"cmp"
	"context"
	"encoding/json"
	"time"

	"github.com/docker/docker/api/types/container"
)

// Sample is a container's counters at one time.
type Sample struct {
	Time                    time.Time // zero if the container does not run
	CPU, UserCPU, SystemCPU time.Duration
	ThrottledPeriods        uint64
	Throttled               time.Duration
	Memory                  Memory
}

// Memory is in bytes. Peak and Swap are 0 under cgroup v2.
type Memory struct{ Usage, Peak, RSS, Cache, Swap uint64 }

// Sample reads a container's counters.
func (c *Client) Sample(ctx context.Context, id string) (Sample, error) {
	var stats container.StatsResponse
	err := c.call(ctx, "read the container's statistics", func(ctx context.Context) error {
		answer, err := c.docker().ContainerStatsOneShot(ctx, id)
		if err != nil {
			return err
		}
		defer answer.Body.Close()
		return json.NewDecoder(answer.Body).Decode(&stats)
	})
	cpu, throttling, memory := stats.CPUStats.CPUUsage, stats.CPUStats.ThrottlingData, stats.MemoryStats
	return Sample{
		Time:             stats.Read,
		CPU:              time.Duration(cpu.TotalUsage),
		UserCPU:          time.Duration(cpu.UsageInUsermode),
		SystemCPU:        time.Duration(cpu.UsageInKernelmode),
		ThrottledPeriods: throttling.ThrottledPeriods,
		Throttled:        time.Duration(throttling.ThrottledTime),
		Memory: Memory{
			Usage: memory.Usage, Peak: memory.MaxUsage, Swap: memory.Stats["swap"],
			RSS:   cmp.Or(memory.Stats["rss"], memory.Stats["anon"]),
			Cache: cmp.Or(memory.Stats["cache"], memory.Stats["file"]),
		},
	}, err
}
