package cgroup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"nereus/shared/retry"
)

var errFreezing = errors.New("a process is busy in the kernel")

// Freeze returns once no process of the group runs or is within a system call. Call Thaw also if it fails.
func (g *Group) Freeze(ctx context.Context) error {
	control, order, state, frozen := "freezer.state", "FROZEN", "freezer.state", "FROZEN"
	if g.tree.unified {
		control, order, state, frozen = "cgroup.freeze", "1", "cgroup.events", "frozen 1"
	}
	isFreezing := func(err error) bool { return errors.Is(err, errFreezing) }
	err := retry.Policy{First: 100 * time.Microsecond, Longest: 50 * time.Millisecond}.Do(ctx, isFreezing, func() error {
		// Under v1 the order is repeated for processes that were forked meanwhile.
		if err := write(g.file("freezer", control), order); err != nil {
			return err
		}
		text, err := os.ReadFile(g.file("freezer", state))
		if err == nil && !bytes.Contains(text, []byte(frozen)) {
			return errFreezing
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("freeze cgroup %s: %w", g.Parent(), err)
	}
	return nil
}

// Thaw undoes Freeze, if the group exists. Under v1 a frozen process does not even die of SIGKILL.
func (g *Group) Thaw() {
	if g.tree.unified {
		_ = write(g.file("", "cgroup.freeze"), "0")
	} else {
		_ = write(g.file("freezer", "freezer.state"), "THAWED")
	}
}
