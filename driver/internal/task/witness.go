package task

import (
	"context"
	"errors"
	"slices"
	"sync"
	"syscall"
	"time"

	"nereus/driver/internal/ending"
	"nereus/driver/internal/engine"
	"nereus/driver/internal/journal"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

// maxKills bounds the kill events that are kept of a task. Only the last can have ended it.
const maxKills = 8

// witness is what Docker has said of a container.
type witness struct {
	mu      sync.Mutex
	kills   []ending.Kill
	died    *ending.Exit
	dead    chan struct{}
	running time.Time // when it was last seen to run
}

func (w *witness) note(event engine.Event) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case w.died != nil:
	case event.Action == engine.ActionKill:
		w.kills = append(w.kills[max(len(w.kills)-maxKills+1, 0):], ending.Kill{Signal: event.Signal, Time: event.Time})
	case event.Action == engine.ActionDie:
		w.died = &ending.Exit{Code: event.ExitCode, Time: event.Time}
		close(w.deadChannel())
	}
}

func (w *witness) deadChannel() chan struct{} {
	if w.dead == nil {
		w.dead = make(chan struct{})
	}
	return w.dead
}

// exit is closed by the container's die event.
func (w *witness) exit() <-chan struct{} {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.deadChannel()
}

func (w *witness) sawExit() bool {
	_, died, _ := w.account()
	return died != nil
}

func (w *witness) noteRunning(at time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.running = at
}

func (w *witness) seenRunning() bool {
	_, _, running := w.account()
	return !running.IsZero()
}

func (w *witness) account() (kills []ending.Kill, died *ending.Exit, running time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.kills), w.died, w.running
}

// check looks at the container, and ends the task if that has stopped. If Docker cannot tell, the task stays as it is.
func (t *task) check() {
	t.checking.Lock()
	defer t.checking.Unlock()
	if t.ended() || !t.launched.Load() {
		return
	}
	if facts, stopped := t.gather(t.node.ctx); stopped && t.node.ctx.Err() == nil {
		t.exited.Store(true)
		t.entry.End(ending.OfTask(facts))
	}
}

// gather returns the facts of the container's end, if it has ended.
func (t *task) gather(ctx context.Context) (facts ending.Task, stopped bool) {
	asked := time.Now()
	container, err := t.node.docker.Inspect(ctx, t.container())
	removed := errors.Is(err, engine.ErrNotFound)
	switch {
	case t.witness.sawExit():
	case err == nil && container.Running:
		t.running(container, asked)
		return facts, false
	case err == nil || removed:
		history, _ := t.node.docker.History(ctx, t.container(), t.entry.Task().Created) // evidence is welcome, not needed
		for _, event := range history {
			t.witness.note(event)
		}
	default:
		return facts, false
	}
	record := t.entry.Task()
	facts = ending.Task{
		Now: time.Now(), Runner: record.Runner, Removed: removed,
		StopAsked: record.StopAsked, StopLapses: record.StopLapses, Signalled: record.Signalled,
		Memory: t.meter.Load().Read(), MemoryLimit: record.MemoryLimit, JudgedKills: record.JudgedKills,
	}
	var running time.Time
	facts.Kills, facts.Exit, running = t.witness.account()
	if err == nil && !container.Running {
		facts.Exit = &ending.Exit{Code: container.ExitCode, Time: container.Finished, OOMFlag: container.OOMKilled}
	}
	if facts.Now.After(record.StopLapses) {
		facts.EngineDown = t.node.engineDown(ctx, facts.Kills, slices.MaxFunc([]time.Time{running, record.Started}, time.Time.Compare))
	}
	return facts, true
}

// running takes note of a container that runs.
func (t *task) running(container engine.Container, at time.Time) {
	t.witness.noteRunning(at)
	t.writable.Store(&container.WritableDirs)
	t.meter.Load().Follow(container.ID, container.Pid)
	if !t.entry.Task().Networked {
		return
	}
	if err := t.node.preparer.Network.Check(container); err != nil {
		t.entry.EndIf(ending.ByDriver(verdict.Outdated, time.Now(), err.Error()), unclaimed)
	}
}

func unclaimed(task *journal.Task) bool { return task.State != link.Claimed }

// engineDown returns when the engine took its containers down after a time at which one was running, or else zero.
func (n *node) engineDown(ctx context.Context, kills []ending.Kill, running time.Time) time.Time {
	// To shut down, the engine signals its containers just as `docker stop` would. But first it stops listening.
	polite := slices.IndexFunc(kills, func(kill ending.Kill) bool { return kill.Signal != int(syscall.SIGKILL) })
	if polite >= 0 && !n.docker.Accepting(ctx) && !n.info().LiveRestore {
		return kills[len(kills)-1].Time
	}
	info, err := n.knownInfo(ctx)
	if started := info.Started(); err == nil && started.After(running) {
		if info, _ := n.refreshInfo(ctx); !info.LiveRestore {
			return started
		}
	}
	return time.Time{}
}
