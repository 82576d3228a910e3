package cgroup

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// This file has what only direct sandboxes need. The runtime makes their group and sets its limits.

// hybridHierarchy is the v2 tree that some hosts mount beside those of v1.
const hybridHierarchy = "unified"

// HybridMount returns where a host with v1 also mounts a v2 tree, or nothing.
func (t Tree) HybridMount() string {
	var system unix.Statfs_t
	if dir := filepath.Join(t.mount, hybridHierarchy); !t.unified && unix.Statfs(dir, &system) == nil && system.Type == unix.CGROUP2_SUPER_MAGIC {
		return dir
	}
	return ""
}

// OpenHybrid makes the group in the tree at HybridMount, and opens its folder.
func (g *Group) OpenHybrid() (*os.File, error) {
	dir := g.file(hybridHierarchy, "")
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	return os.Open(dir)
}

// Weigh gives the group the CPU weight that Create would. Runtimes differ in how they convert shares for v2, and a
// weight means something only beside those of its siblings.
func (g *Group) Weigh(shares int64) error {
	if !g.tree.unified {
		return nil
	}
	return writeNumber(g.file("", "cpu.weight"), weight(shares))
}

// Members returns the ids of the processes in the group. One that does not exist has none.
func (g *Group) Members() ([]int, error) { return members(g.file("memory", "")) }

// PartialMembers also returns the processes that a runtime has so far moved in only some hierarchies.
func (g *Group) PartialMembers() (pids []int) {
	dirs, _ := g.tree.everyDir(g.name()) // whatever is missed keeps Remove from succeeding
	for _, dir := range dirs {
		found, _ := members(dir)
		pids = append(pids, found...)
	}
	slices.Sort(pids)
	return slices.Compact(pids)
}

func members(dir string) (pids []int, err error) {
	text, err := os.ReadFile(filepath.Join(dir, "cgroup.procs"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for number := range bytes.FieldsSeq(text) {
		if pid, _ := strconv.Atoi(string(number)); pid > 0 {
			pids = append(pids, pid)
		}
	}
	return pids, err
}

// Usage is a group's counters. Memory is in bytes; Peak and Swap are 0 under v2.
type Usage struct {
	CPU, UserCPU, SystemCPU, Throttled time.Duration
	ThrottledPeriods                   uint64
	Memory, Peak, RSS, Cache, Swap     uint64
}

// Usage reads the group's counters. One that the kernel lacks is 0.
func (g *Group) Usage() Usage {
	cpu, memory := counters(g.file("cpu", "cpu.stat")), counters(g.file("memory", "memory.stat"))
	if g.tree.unified {
		micros := func(name string) time.Duration { return time.Duration(cpu(name)) * time.Microsecond }
		return Usage{
			CPU: micros("usage_usec"), UserCPU: micros("user_usec"), SystemCPU: micros("system_usec"),
			Throttled: micros("throttled_usec"), ThrottledPeriods: cpu("nr_throttled"),
			Memory: readNumber(g.file("", "memory.current")), RSS: memory("anon"), Cache: memory("file"),
		}
	}
	const tick = time.Second / 100
	ticks := counters(g.file("cpuacct", "cpuacct.stat"))
	return Usage{
		CPU:     time.Duration(readNumber(g.file("cpuacct", "cpuacct.usage"))),
		UserCPU: time.Duration(ticks("user")) * tick, SystemCPU: time.Duration(ticks("system")) * tick,
		Throttled: time.Duration(cpu("throttled_time")), ThrottledPeriods: cpu("nr_throttled"),
		Memory: readNumber(g.file("memory", "memory.usage_in_bytes")), Peak: readNumber(g.file("memory", "memory.max_usage_in_bytes")),
		RSS: memory("rss"), Cache: memory("cache"), Swap: memory("swap"),
	}
}

func counters(path string) func(name string) uint64 {
	text, _ := os.ReadFile(path)
	return func(name string) uint64 {
		number, _ := field(text, name)
		return number
	}
}
