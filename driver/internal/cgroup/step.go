package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"
)

// The sandbox of an isolated step has its program in a group below its own. So the step's limits and figures leave out the
// supervisor, and a program that looks up its own limit, as Java does, finds it.

// programControllers are the hierarchies of v1 in which the program has its group.
var programControllers = []string{"memory", "cpu", "cpuacct", "pids"}

// Program returns the group of a step's program.
func (g *Group) Program() *Group { return &Group{tree: g.tree, key: g.key + "/program"} }

// supervisor is only needed under v2, where a group with limited children can have no process of its own.
func (g *Group) supervisor() *Group { return &Group{tree: g.tree, key: g.key + "/supervisor"} }

// Subgroups returns the groups that Confine may have made.
func (g *Group) Subgroups() []*Group { return []*Group{g.Program(), g.supervisor()} }

// Confine makes the Program group with limits on memory, in bytes, and on processes. It moves the group's one process that is
// not the supervisor there, which must be stopped.
func (g *Group) Confine(supervisor int, memory, processes int64) error {
	members, err := g.Members()
	if members = slices.DeleteFunc(members, func(pid int) bool { return pid == supervisor }); err == nil && len(members) != 1 {
		err = fmt.Errorf("it has %d processes beside the supervisor", len(members))
	}
	if err == nil && g.tree.unified {
		err = g.confineV2(supervisor, members[0], memory)
	} else if err == nil {
		err = g.Program().confineV1(members[0], memory)
	}
	if err == nil {
		err = writeNumber(g.Program().file("pids", "pids.max"), processes)
	}
	if err != nil {
		return fmt.Errorf("confine the program in cgroup %s: %w", g.Parent(), err)
	}
	return nil
}

func (g *Group) confineV1(pid int, memory int64) (err error) {
	for _, controller := range programControllers {
		err = errors.Join(err, g.take(controller, pid))
	}
	// Under v1 the buffers of TCP and UDP sockets are no part of the memory, and are not counted at all without a limit of their own.
	if uncounted := writeNumber(g.file("memory", "memory.kmem.tcp.limit_in_bytes"), memory); !errors.Is(uncounted, fs.ErrNotExist) {
		err = errors.Join(err, uncounted)
	}
	return errors.Join(err, g.limitV1(memory))
}

func (g *Group) confineV2(supervisor, pid int, memory int64) error {
	program := g.Program()
	err := errors.Join(g.supervisor().take("", supervisor), program.take("", pid),
		write(g.file("", "cgroup.subtree_control"), "+memory +cpu +pids"), writeNumber(program.file("", "memory.max"), memory))
	if noSwap := write(program.file("", "memory.swap.max"), "0"); !errors.Is(noSwap, fs.ErrNotExist) { // the kernel may not account for it
		err = errors.Join(err, noSwap)
	}
	return err
}

func (g *Group) take(controller string, pid int) error {
	if err := os.MkdirAll(g.file(controller, ""), 0o755); err != nil {
		return err
	}
	return writeNumber(g.file(controller, "cgroup.procs"), int64(pid))
}

// Rejoin moves a process of the group into it again. That changes nothing, but costs what any move does.
func (g *Group) Rejoin(pid int) { _ = writeNumber(g.file("pids", "cgroup.procs"), int64(pid)) }

// Reading is one look at a group. Memory is in bytes.
type Reading struct {
	CPU time.Duration
	// Held is the anonymous and shared memory, which includes a memfd and /dev/shm. Charged adds the file cache and the
	// kernel's own.
	Held, Charged int64
	// HighWater is the most that was ever charged. It is 0 under v2 before Linux 5.19.
	HighWater int64
	// Sockets is the buffers that the kernel does not charge to the limit on memory. Only v1 has such.
	Sockets int64
}

// Read looks at the group.
func (g *Group) Read() Reading {
	anonymous, charged, highWater := "rss", "memory.usage_in_bytes", "memory.max_usage_in_bytes"
	var reading Reading
	if g.tree.unified {
		anonymous, charged, highWater = "anon", "memory.current", "memory.peak"
		reading.CPU = time.Duration(counters(g.file("", "cpu.stat"))("usage_usec")) * time.Microsecond
	} else {
		reading.CPU = time.Duration(readNumber(g.file("cpuacct", "cpuacct.usage")))
		reading.Sockets = int64(readNumber(g.file("memory", "memory.kmem.tcp.usage_in_bytes")))
	}
	// In this order, cache that grows meanwhile is in Charged if it is in HighWater.
	reading.HighWater = int64(readNumber(g.file("memory", highWater)))
	memory := counters(g.file("memory", "memory.stat"))
	reading.Held, reading.Charged = int64(memory(anonymous)+memory("shmem")), int64(readNumber(g.file("memory", charged)))
	return reading
}

// Kills returns what the kernel has done about the memory of a Program group that has no process left.
func (g *Group) Kills() Memory {
	events := counters(g.file("", "memory.events"))
	hits := events("oom")
	if !g.tree.unified {
		events, hits = counters(g.file("memory", "memory.oom_control")), g.failuresV1()
	}
	return Memory{Kills: events("oom_kill"), Complete: true, Shortage: hits == 0}
}

func (g *Group) failuresV1() uint64 {
	return readNumber(g.file("memory", "memory.failcnt")) + readNumber(g.file("memory", "memory.memsw.failcnt"))
}

// Peak finds the most memory that a group has held, from readings. The kernel's own mark would include the file cache, and the
// readings alone would miss a spike between two of them.
type Peak struct{ held, rest, highWater int64 }

// Add takes a reading.
func (p *Peak) Add(r Reading) {
	p.held, p.rest, p.highWater = max(p.held, r.Held), max(p.rest, r.Charged-r.Held), max(p.highWater, r.HighWater)
}

// Bytes returns the peak. deleted is the size of the files that the group has deleted, whose cache no reading may have seen.
func (p *Peak) Bytes(deleted int64) int64 { return max(p.held, p.highWater-p.rest-deleted) }
