package serve

import (
	"context"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/hashicorp/go-hclog"
)

// notify does nothing outside systemd.
func notify(log hclog.Logger, state string) {
	if _, err := daemon.SdNotify(false, state); err != nil {
		log.Warn("cannot notify systemd", "state", state, "error", err)
	}
}

// feedWatchdog tells systemd that the coordinator lives each time probe returns, so that a deadlock gets it restarted.
// Nomad's health is no part of this: a restart would not mend it, and would end attached programs.
func feedWatchdog(ctx context.Context, log hclog.Logger, probe func()) {
	timeout, err := daemon.SdWatchdogEnabled(false)
	if err != nil {
		log.Warn("cannot read the watchdog's settings", "error", err)
	}
	if timeout == 0 {
		return
	}
	ticker := time.NewTicker(timeout / 3)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			probe()
			notify(log, daemon.SdNotifyWatchdog)
		}
	}
}
