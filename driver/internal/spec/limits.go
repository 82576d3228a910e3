package spec

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"nereus/driver/internal/cgroup"
	"nereus/driver/internal/engine"
)

// The kernel's smallest quota and its default period, in microseconds.
const (
	minCPUQuota = 1000
	cpuPeriod   = 100_000
)

func baseLimits(r Resources, at Placement) engine.Limits {
	limits := engine.Limits{
		CgroupParent: at.CgroupParent,
		MemoryBytes:  r.MemoryLimit(),
		CPUShares:    cgroup.ClampShares(r.CPUShares),
		Cpuset:       r.Cpuset,
	}
	if r.MemoryMaxMB != 0 {
		limits.ReservedMemoryBytes = r.MemoryMB << 20
	}
	return limits
}

func (c *Container) setPidsLimit(asked, ceiling int64) error {
	if ceiling > 0 && asked > ceiling {
		return fmt.Errorf("pids_limit: %d is above the plugin's pids_limit of %d", asked, ceiling)
	}
	c.Limits.Pids = cmp.Or(asked, ceiling)
	return nil
}

func (c *Container) setLimits(task Task, cores int) error {
	cfg := task.Config
	c.Limits.ShmBytes = cfg.ShmSize
	if cfg.CPUHardLimit {
		c.Limits.CPUPeriod = cpuPeriod
		c.Limits.CPUQuota = max(int64(task.Resources.NodeShare*cpuPeriod)*int64(cores), minCPUQuota)
	}
	for _, name := range slices.Sorted(maps.Keys(cfg.Ulimit)) {
		limit, err := parseUlimit(name, cfg.Ulimit[name])
		if err != nil {
			return err
		}
		c.Limits.Ulimits = append(c.Limits.Ulimits, limit)
	}
	return nil
}

func parseUlimit(name, value string) (engine.Ulimit, error) {
	softText, hardText, both := strings.Cut(value, ":")
	if !both {
		hardText = softText
	}
	soft, softErr := strconv.ParseInt(softText, 10, 64)
	hard, hardErr := strconv.ParseInt(hardText, 10, 64)
	// As unsigned numbers they compare rightly with -1, which is no limit.
	if softErr != nil || hardErr != nil || min(soft, hard) < -1 || uint64(soft) > uint64(hard) {
		return engine.Ulimit{}, fmt.Errorf(`ulimit.%s: %q must be a number, or "soft:hard" with soft at most hard`, name, value)
	}
	return engine.Ulimit{Name: name, Soft: soft, Hard: hard}, nil
}
