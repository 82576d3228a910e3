package cgroup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
	"github.com/moby/sys/atomicwriter"
)

// unitDir holds the units that last until the next boot. systemd reads a new one when it is first named.
const unitDir = "/run/systemd/system"

// sliceHead keeps systemd from stopping a slice, and all in it, as soon as a shutdown begins: Nomad may yet drain the node. A
// transient unit cannot do that, since systemd gives a slice its default dependencies before it takes the caller's properties.
const sliceHead = `[Unit]
Description=Nereus tasks
DefaultDependencies=no

[Slice]
MemoryAccounting=yes
`

func sliceUnit(limits Limits, unified bool) string {
	unit := sliceHead
	if limits.CPUShares > 0 && unified {
		unit += fmt.Sprintf("CPUWeight=%d\n", weight(limits.CPUShares))
	}
	if limits.CPUShares > 0 && !unified {
		unit += fmt.Sprintf("CPUShares=%d\n", ClampShares(limits.CPUShares))
	}
	if limits.Memory > limitMargin && !unified {
		unit += fmt.Sprintf("MemoryLimit=%d\n", limits.Memory-limitMargin) // or systemd would undo what limitV1 writes
	}
	return unit
}

// startSlice also defines the parent, which systemd would otherwise make up with the default dependencies.
func startSlice(ctx context.Context, parent, name, unit string) error {
	if err := errors.Join(defineUnit(parent, sliceHead), defineUnit(name, unit)); err != nil {
		return err
	}
	return runJob(ctx, func(conn *systemd.Conn, result chan<- string) (int, error) {
		return conn.StartUnitContext(ctx, name, "replace", result)
	})
}

// defineUnit leaves a unit that exists as it is. systemd never sees half a file.
func defineUnit(name, unit string) error {
	path := filepath.Join(unitDir, name)
	if _, err := os.Stat(path); err == nil {
		return nil
	}
	return atomicwriter.WriteFile(path, []byte(unit), 0o644)
}

// stopSlice removes the file first, because the sweep finds what is left of a slice only by its cgroup.
func stopSlice(ctx context.Context, name string) error {
	if err := os.Remove(filepath.Join(unitDir, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	err := runJob(ctx, func(conn *systemd.Conn, result chan<- string) (int, error) {
		return conn.StopUnitContext(ctx, name, "replace", result)
	})
	if refusal, ok := errors.AsType[dbus.Error](err); ok && refusal.Name == "org.freedesktop.systemd1.NoSuchUnit" {
		return nil
	}
	return err
}

// runJob has systemd do a job and waits for it.
func runJob(ctx context.Context, queue func(*systemd.Conn, chan<- string) (int, error)) error {
	conn, err := systemd.NewWithContext(ctx)
	if err != nil {
		return fmt.Errorf("connect to systemd: %w", err)
	}
	defer conn.Close()
	result := make(chan string, 1)
	if _, err := queue(conn, result); err != nil {
		return err
	}
	select {
	case outcome := <-result:
		if outcome != "done" {
			return fmt.Errorf("systemd's job ended as %q", outcome)
		}
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
