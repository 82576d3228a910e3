package task

import (
	"cmp"
	"context"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"nereus/driver/internal/cgroup"
	"nereus/driver/internal/disk"
	"nereus/driver/internal/ending"
	"nereus/driver/internal/engine"
	"nereus/driver/internal/roster"
	"nereus/driver/internal/runner"
	"nereus/shared/link"
)

// reasonAnnotation is the detail of a task event that holds the reason of a clean ending.
const reasonAnnotation = "reason"

// task is a task that Nomad has not yet destroyed. Its record is in the roster, and anyone may end it there: the task
// then kills its container and lets Wait return.
type task struct {
	node    *node
	entry   *roster.Entry
	log     hclog.Logger
	id      string
	nomadID string

	// starting is held during a start, and while cleaning up after the end.
	starting sync.Mutex
	// launched says that its container was started, so that a container which does not run has ended.
	launched atomic.Bool
	// unheld says that Nomad may not know of it.
	unheld atomic.Bool
	// exited says that its container was seen to have stopped.
	exited atomic.Bool
	meter  atomic.Pointer[cgroup.Meter]
	runner atomic.Pointer[runner.Runner]
	// writable are the host folders that hold what the container writes.
	writable atomic.Pointer[[]string]
	done     chan struct{}

	checking sync.Mutex
	witness  witness
}

func (n *node) track(entry *roster.Entry) *task {
	record := entry.Task()
	t := &task{
		node: n, entry: entry, id: record.ID, nomadID: record.NomadID,
		log: n.log.With("task", record.ID, "alloc_id", record.AllocID), done: make(chan struct{}),
	}
	n.tasks.add(t)
	if record.State == link.Ended {
		close(t.done) // an earlier driver announced it; the sweep kills what that one left running
	} else {
		context.AfterFunc(entry.Life(), t.finish)
	}
	return t
}

func (t *task) ended() bool { return t.entry.Life().Err() != nil }

// container returns the container's id, or its name until that is known.
func (t *task) container() string { return cmp.Or(t.entry.Task().ContainerID, containerName(t.id)) }

// owns tells the task's container from one that only has its labels, as after `docker commit`.
func (t *task) owns(containerID string) bool {
	return cmp.Or(t.entry.Task().ContainerID, containerID) == containerID
}

func (t *task) group() *cgroup.Group { return t.node.tree(t.entry.Task().Slice).Group(t.id) }

// observe starts the meter and, for a runner, the socket. It does nothing that was done before.
func (t *task) observe() error {
	record := t.entry.Task()
	if t.meter.Load() == nil {
		t.meter.Store(t.group().Meter(record.JudgedKills))
	}
	if !record.Runner || t.runner.Load() != nil {
		return nil
	}
	served, err := runner.Listen(runner.Config{
		Entry: t.entry, Dir: t.node.socketDir(t.id), Memory: t.meter.Load().Read, Welcome: t.node.welcome, Log: t.log,
		Disk: t.node.disk, MeasureDisk: t.writtenBytes,
	})
	if err == nil {
		t.runner.Store(served)
	}
	return err
}

func (t *task) writtenBytes(ctx context.Context) (int64, error) {
	if dirs := t.writable.Load(); dirs != nil && len(*dirs) > 0 {
		if size, err := disk.Measure(ctx, *dirs); err == nil {
			return size, nil
		}
	}
	return t.node.docker.WrittenBytes(ctx, t.container())
}

// letGo frees what this process holds for the task.
func (t *task) letGo() {
	if served := t.runner.Load(); served != nil {
		served.Close()
	}
	if meter := t.meter.Load(); meter != nil {
		meter.Close()
	}
}

// finish follows the ending.
func (t *task) finish() {
	defer close(t.done)
	t.starting.Lock()
	defer t.starting.Unlock()
	t.letGo()
	record := t.entry.Task()
	t.log.Debug("ended", "verdict", record.Verdict.String())
	if !t.launched.Load() {
		return
	}
	if exitOf(record).Message == "" {
		t.tell("Ended: "+record.Verdict.String(), map[string]string{reasonAnnotation: string(record.Verdict.Reason)})
	}
	if !t.exited.Load() {
		if err := t.node.docker.Kill(t.node.ctx, t.container(), "SIGKILL"); err != nil && !notRunning(err) {
			t.log.Warn("cannot kill the container yet", "error", err)
		}
	}
}

func notRunning(err error) bool {
	return errors.Is(err, engine.ErrConflict) || errors.Is(err, engine.ErrNotFound)
}

// tell sends a task event.
func (t *task) tell(message string, annotations map[string]string) {
	record := t.entry.Task()
	select {
	case t.node.events <- Event{t.nomadID, record.AllocID, record.Name, time.Now(), message, annotations}:
	default:
	}
}

func (t *task) wait(ctx context.Context) (Exit, error) {
	t.unheld.Store(false)
	t.node.agent.restored()
	if t.entry.Task().State == link.Starting {
		t.announce(ctx)
	}
	select {
	case <-t.done:
		return exitOf(t.entry.Task()), nil
	case <-ctx.Done():
		return Exit{}, ctx.Err()
	}
}

// announce offers a runner. That waits for Nomad's Wait, which shows that Nomad has stored the handle: after a crash
// before that, it starts the task again under a new id, and this one must go.
func (t *task) announce(ctx context.Context) {
	served := t.runner.Load()
	if served == nil {
		t.entry.Ready()
		return
	}
	select {
	case <-served.Greeted():
		if t.entry.Ready() {
			t.tell("Runner "+t.id+" is ready", map[string]string{link.RunnerIDAnnotation: t.id})
		}
	case <-t.done:
	case <-ctx.Done():
	}
}

// destroy ends the task if it lives, for that cause, and removes all of it but its record.
func (t *task) destroy(cause string) {
	if !t.ended() {
		v := ending.Stopped(time.Now())
		v.Cause = cause
		t.entry.End(v)
	}
	<-t.done
	t.node.remove(t.id, t.container(), t.entry.Task().Slice)
	t.node.tasks.remove(t)
}

// remove removes a task's container, cgroup and socket; without an id, only the container. What fails is left to the sweep.
func (n *node) remove(taskID, container string, slice bool) {
	if n.removals.Acquire(n.ctx, 1) != nil {
		return
	}
	defer n.removals.Release(1)
	ctx, cancel := context.WithTimeout(n.ctx, n.config.EngineTimeout)
	defer cancel()
	err := n.docker.Remove(ctx, container)
	if err == nil && taskID != "" {
		err = errors.Join(n.tree(slice).Group(taskID).Remove(ctx), os.RemoveAll(n.socketDir(taskID)))
	}
	if err != nil && n.ctx.Err() == nil && !errors.Is(err, engine.ErrConflict) { // else someone is removing it
		n.log.Warn("cannot remove a task's container yet", "task", taskID, "error", err)
	}
}
