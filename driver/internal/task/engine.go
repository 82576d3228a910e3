package task

import (
	"context"
	"time"

	"nereus/driver/internal/engine"
)

// redialPause is the wait between attempts to reach an engine that is down.
const redialPause = 250 * time.Millisecond

// followEngine follows Docker's events. They only say what to look at, and the sweep makes up for any that are lost.
func (n *node) followEngine() {
	for {
		since := time.Now()
		_, err := n.refreshInfo(n.ctx)
		n.setEngineProblem(err)
		if err == nil {
			n.askForSweep()
			err = n.docker.Events(n.ctx, nodeLabel, n.id, since, n.dispatch)
			n.log.Debug("Docker's events broke off", "error", err)
		} else {
			n.lookedOnce()
		}
		if !n.pause(redialPause) {
			return
		}
	}
}

func (n *node) dispatch(event engine.Event) {
	if event.Action == engine.ActionReload {
		n.loops.Go(func() {
			_, err := n.refreshInfo(n.ctx)
			n.setEngineProblem(err)
		})
		return
	}
	t := n.tasks.byID(event.Attributes[taskLabel])
	if t == nil || !t.owns(event.Container) {
		if event.Action == engine.ActionStart { // a start that was given up has completed
			n.askForSweep()
		}
		return
	}
	t.witness.note(event)
	if meter := t.meter.Load(); meter != nil && event.Action == engine.ActionOOM {
		meter.Read() // it dates a kill by the first reading that shows it
	}
	if !t.ended() && (event.Action == engine.ActionDie || event.Action == engine.ActionDestroy) {
		go t.check()
	}
}

// refreshInfo asks Docker to describe itself. After a failure it returns the earlier answer too.
func (n *node) refreshInfo(ctx context.Context) (engine.Info, error) {
	info, err := n.docker.Info(ctx)
	if err == nil {
		n.engineInfo.Store(&info)
	}
	return n.info(), err
}

func (n *node) knownInfo(ctx context.Context) (engine.Info, error) {
	if info := n.engineInfo.Load(); info != nil {
		return *info, nil
	}
	return n.refreshInfo(ctx)
}
