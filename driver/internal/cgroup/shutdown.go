package cgroup

import (
	"context"
	"os"
	"strings"
	"time"

	systemd "github.com/coreos/go-systemd/v22/dbus"
)

// shutdownPatience bounds how long a systemd that does not answer holds up a verdict.
const shutdownPatience = 2 * time.Second

// Shutdown is how far systemd has come in shutting the node down, as one task sees it.
type Shutdown int

// The stages, in order.
const (
	// NoShutdown is also the answer on a node without systemd.
	NoShutdown Shutdown = iota
	// StoppingServices leaves tasks alone, though Docker or Nomad may stop them.
	StoppingServices
	// KillingTask means that systemd itself signals the task's processes: with all that remain, or by stopping its slice.
	KillingTask
)

// Shutdown asks systemd. It stops only a slice that a driver made with the default dependencies, or that lies in such a one.
func (g *Group) Shutdown(ctx context.Context) Shutdown {
	if first, _ := os.ReadFile("/proc/1/comm"); strings.HasPrefix(string(first), "systemd-shutdow") { // the kernel cuts names short
		return KillingTask
	}
	ctx, cancel := context.WithTimeout(ctx, shutdownPatience)
	defer cancel()
	conn, err := systemd.NewSystemdConnectionContext(ctx) // by its own socket, since the system's bus stops too
	if err != nil {
		return NoShutdown
	}
	defer conn.Close()
	if state, err := conn.SystemStateContext(ctx); err != nil || state.Value.Value() != "stopping" {
		return NoShutdown
	}
	if g.tree.systemd {
		units, _ := conn.ListUnitsByNamesContext(ctx, []string{g.name()}) // without an answer, the lesser stage is still true
		if len(units) == 1 && (units[0].JobType == "stop" || units[0].ActiveState != "active") {
			return KillingTask
		}
	}
	return StoppingServices
}
