package cgroup

import (
	"context"
	"errors"
	"fmt"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
)

func sliceProperties(limits Limits, unified bool) []systemd.Property {
	properties := []systemd.Property{
		systemd.PropDescription("Nereus task"),
		{Name: "MemoryAccounting", Value: dbus.MakeVariant(true)},
	}
	add := func(name string, value int64) {
		properties = append(properties, systemd.Property{Name: name, Value: dbus.MakeVariant(uint64(value))})
	}
	if limits.CPUShares > 0 && unified {
		add("CPUWeight", weight(limits.CPUShares))
	}
	if limits.CPUShares > 0 && !unified {
		add("CPUShares", ClampShares(limits.CPUShares))
	}
	if limits.Memory > limitMargin && !unified {
		add("MemoryLimit", limits.Memory-limitMargin) // or systemd would undo what limitV1 writes
	}
	return properties
}

func startSlice(ctx context.Context, name string, properties []systemd.Property) error {
	return runJob(ctx, "org.freedesktop.systemd1.UnitExists", func(conn *systemd.Conn, result chan<- string) (int, error) {
		return conn.StartTransientUnitContext(ctx, name, "replace", properties, result)
	})
}

func stopSlice(ctx context.Context, name string) error {
	return runJob(ctx, "org.freedesktop.systemd1.NoSuchUnit", func(conn *systemd.Conn, result chan<- string) (int, error) {
		return conn.StopUnitContext(ctx, name, "replace", result)
	})
}

// runJob has systemd do a job and waits for it. The error named alreadyDone counts as success.
func runJob(ctx context.Context, alreadyDone string, queue func(*systemd.Conn, chan<- string) (int, error)) error {
	conn, err := systemd.NewWithContext(ctx)
	if err != nil {
		return fmt.Errorf("connect to systemd: %w", err)
	}
	defer conn.Close()
	result := make(chan string, 1)
	if _, err := queue(conn, result); err != nil {
		if refusal, ok := errors.AsType[dbus.Error](err); ok && refusal.Name == alreadyDone {
			return nil
		}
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
