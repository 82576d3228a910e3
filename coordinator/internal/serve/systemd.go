package serve

import (
	"context"
	"sync"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/hashicorp/go-hclog"

	"nereus/shared/retry"
)

// notify does nothing outside systemd.
func notify(log hclog.Logger, state string) {
	if _, err := daemon.SdNotify(false, state); err != nil {
		log.Warn("cannot notify systemd", "state", state, "error", err)
	}
}

// feedWatchdog tells systemd that the coordinator lives each time probe returns, so that a deadlock gets it restarted.
// Nomad's health is no part of this: a restart would not mend it, and would end attached programs.
func feedWatchdog(log hclog.Logger, probe func()) (stop func()) {
	timeout, err := daemon.SdWatchdogEnabled(false)
	if err != nil {
		log.Warn("cannot read the watchdog's settings", "error", err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	var feeder sync.WaitGroup
	feeder.Go(func() {
		for timeout > 0 && retry.Wait(ctx, timeout/3) == nil {
			probe()
			notify(log, daemon.SdNotifyWatchdog)
		}
	})
	return func() {
		cancel()
		feeder.Wait()
	}
}
