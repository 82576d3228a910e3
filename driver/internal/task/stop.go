package task

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"nereus/driver/internal/ending"
	"nereus/driver/internal/journal"
	"nereus/driver/internal/roster"
)

func (t *task) stop(ctx context.Context, timeout time.Duration, signal string) error {
	if t.entry.Task().Runner {
		return t.stopRunner(ctx)
	}
	if !t.ended() {
		t.noteStop(roster.Attempted, timeout)
	}
	for _, step := range []struct {
		signal string
		wait   time.Duration
	}{{signal, timeout}, {"SIGKILL", t.node.config.EngineTimeout}} {
		if err := t.kill(ctx, step.signal); err != nil {
			return err
		}
		select {
		case <-t.done:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(step.wait):
		}
	}
	return fmt.Errorf("the container still runs %s after SIGKILL", t.node.config.EngineTimeout)
}

func (t *task) noteStop(durability roster.Durability, timeout time.Duration) {
	t.entry.Note(durability, func(record *journal.Task) {
		now := time.Now()
		if now.After(record.StopLapses) {
			record.StopAsked = now
		}
		record.StopLapses = now.Add(timeout + 2*t.node.config.EngineTimeout)
	})
}

// stopRunner gives no time to shut down: the clients of its programs are better served by the reason at once.
func (t *task) stopRunner(ctx context.Context) error {
	if !t.witness.seenRunning() || t.witness.sawExit() {
		t.check() // it may have ended by itself, while no driver ran
	}
	if !t.ended() {
		t.noteStop(roster.Lazy, 0)
		t.entry.End(ending.Stopped(t.entry.Task().StopAsked))
	}
	select {
	case <-t.done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// kill sends a signal to a task that may have ended. The empty one is the image's stop signal.
func (t *task) kill(ctx context.Context, signal string) error {
	if t.ended() {
		return nil
	}
	if signal == "" {
		container, _ := t.node.docker.Inspect(ctx, t.container()) // a failure shows again below
		signal = cmp.Or(container.StopSignal, "SIGTERM")
	}
	err := t.node.docker.Kill(ctx, t.container(), signal)
	if notRunning(err) {
		t.check()
		return nil
	}
	return err
}

func (t *task) signal(ctx context.Context, name string) error {
	number := int(unix.SignalNum("SIG" + strings.TrimPrefix(strings.ToUpper(name), "SIG")))
	if number == 0 {
		return fmt.Errorf("signal: %q is not the name of a signal, such as %s", name, unix.SignalName(syscall.SIGHUP))
	}
	if !slices.Contains(t.entry.Task().Signalled, number) {
		t.entry.Note(roster.Attempted, func(record *journal.Task) { record.Signalled = slices.Concat(record.Signalled, []int{number}) })
	}
	return t.node.docker.Kill(ctx, t.container(), strconv.Itoa(number))
}
