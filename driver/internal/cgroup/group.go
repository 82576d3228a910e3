package cgroup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
)

// limitMargin puts a v1 group's limit just under its container's, so that it is the group that runs out of memory. The
// margin exceeds 32 KiB, the largest allocation for which the kernel kills.
const limitMargin = 64 << 10

// Limits are the container's own. The group needs them too: the kernel weighs CPU shares among siblings, and the
// container is the group's only child.
type Limits struct {
	Memory    int64 // bytes; 0 is no limit
	CPUShares int64 // as Docker counts them; 0 is the default
}

// Group is the cgroup of one task.
type Group struct {
	tree Tree
	key  string
}

// Parent is the group's name as Docker's cgroup parent, and as an OCI runtime's cgroup path.
func (g *Group) Parent() string {
	if g.tree.systemd {
		return g.name()
	}
	return "/" + g.tree.name + "/" + g.name()
}

func (g *Group) name() string {
	if g.tree.systemd {
		return g.tree.name + "-" + g.key + ".slice"
	}
	return g.key
}

func (g *Group) file(controller, name string) string {
	return filepath.Join(g.tree.dir(controller), g.name(), name)
}

// Create makes the group. It is safe to repeat.
func (g *Group) Create(ctx context.Context, limits Limits) error {
	var err error
	switch {
	case g.tree.systemd:
		err = startSlice(ctx, g.tree.name+".slice", g.name(), sliceUnit(limits, g.tree.unified))
	case g.tree.unified:
		err = g.createV2(limits)
	default:
		err = g.createV1(limits)
	}
	if err == nil && !g.tree.unified {
		err = g.limitV1(limits.Memory - limitMargin)
	}
	if err != nil {
		return fmt.Errorf("create cgroup %s: %w", g.Parent(), err)
	}
	return nil
}

func (g *Group) createV1(limits Limits) error {
	for _, controller := range []string{"memory", "cpu"} {
		if err := os.MkdirAll(g.file(controller, ""), 0o755); err != nil {
			return err
		}
	}
	if limits.CPUShares == 0 {
		return nil
	}
	return writeNumber(g.file("cpu", "cpu.shares"), ClampShares(limits.CPUShares))
}

func (g *Group) limitV1(memory int64) error {
	if memory <= 0 {
		return nil
	}
	if err := writeNumber(g.file("memory", "memory.limit_in_bytes"), memory); err != nil {
		return err
	}
	err := writeNumber(g.file("memory", "memory.memsw.limit_in_bytes"), memory)
	if errors.Is(err, fs.ErrNotExist) { // the kernel does not account for swap
		return nil
	}
	return err
}

func (g *Group) createV2(limits Limits) error {
	if err := os.MkdirAll(g.file("", ""), 0o755); err != nil {
		return err
	}
	for _, dir := range []string{g.tree.mount, g.tree.dir("")} {
		if err := write(filepath.Join(dir, "cgroup.subtree_control"), "+memory +cpu"); err != nil {
			return err
		}
	}
	if limits.CPUShares == 0 {
		return nil
	}
	return writeNumber(g.file("", "cpu.weight"), weight(limits.CPUShares))
}

// Remove removes the group, whose container must be gone. It is safe to repeat.
func (g *Group) Remove(ctx context.Context) error {
	if g.tree.systemd {
		return stopSlice(ctx, g.name())
	}
	return g.tree.removeDirs(g.name())
}

const minShares, maxShares = 2, 262144

// ClampShares brings CPU shares into the range that the kernel takes.
func ClampShares(shares int64) int64 { return min(max(shares, minShares), maxShares) }

// weight maps v1's range of shares onto v2's range of weights, 1 to 10,000.
func weight(shares int64) int64 {
	return 1 + (ClampShares(shares)-minShares)*9999/(maxShares-minShares)
}

func writeNumber(path string, value int64) error { return write(path, strconv.FormatInt(value, 10)) }

func write(path, value string) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteString(value)
	return errors.Join(err, file.Close())
}
