package task

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"nereus/driver/internal/engine"
	"nereus/driver/internal/roster"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

const (
	// sweepInterval trades how soon a lost event or a frozen engine is noticed against the cost of an idle node.
	sweepInterval = 10 * time.Second
	// pingTimeout is short even beside engine_timeout: a busy engine still answers a ping at once.
	pingTimeout      = 10 * time.Second
	concurrentChecks = 8

	// A task that Nomad has not recovered is an orphan: restoreWait after the agent has connected, or restoredWait
	// after it has begun to run tasks, which it does only when it has recovered all.
	restoreWait  = 90 * time.Second
	restoredWait = 15 * time.Second
)

// agentWatch tells when Nomad has named all the tasks that it knows.
type agentWatch struct {
	mu          sync.Mutex
	connections int
	complete    time.Time
}

// connected counts a connection until the returned function is called.
func (a *agentWatch) connected() (disconnected func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.connections++
	a.complete = time.Now().Add(restoreWait)
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.connections--
	}
}

func (a *agentWatch) restored() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if soon := time.Now().Add(restoredWait); soon.Before(a.complete) {
		a.complete = soon
	}
}

func (a *agentWatch) namedAll() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.connections > 0 && time.Now().After(a.complete)
}

func (n *node) askForSweep() {
	select {
	case n.sweepNow <- struct{}{}:
	default:
	}
}

func (n *node) sweepRegularly() {
	for {
		select {
		case <-n.ctx.Done():
			return
		case <-n.sweepNow:
			n.sweep(true)
		case <-time.After(sweepInterval):
			n.sweep(false)
		}
		n.roster.Expire(time.Now())
	}
}

// sweep compares Docker's containers with the tasks. A thorough one also inspects those that run.
func (n *node) sweep(thorough bool) {
	defer n.lookedOnce()
	ctx, cancel := context.WithTimeout(n.ctx, pingTimeout)
	err := n.docker.Ping(ctx)
	cancel()
	listed := time.Now()
	var containers []engine.Summary
	if err == nil {
		containers, err = n.docker.List(n.ctx, nodeLabel, n.id)
	}
	if n.setEngineProblem(err); err != nil {
		return
	}
	running := map[string]bool{}
	var strays []engine.Summary
	for _, container := range containers {
		if t := n.tasks.byID(container.Labels[taskLabel]); t != nil && t.owns(container.ID) {
			running[t.id] = container.Running
		} else {
			strays = append(strays, container)
		}
	}
	n.checkTasks(running, listed, thorough)
	n.lookedOnce()
	n.removeOrphans(strays)
}

func (n *node) checkTasks(running map[string]bool, listed time.Time, thorough bool) {
	var checks errgroup.Group
	checks.SetLimit(concurrentChecks)
	for _, t := range n.tasks.all() {
		switch {
		case t.ended() && running[t.id]: // the kill that followed its ending failed, or is under way
			checks.Go(func() error { return n.docker.Kill(n.ctx, t.container(), "SIGKILL") })
		case thorough || !running[t.id]:
			checks.Go(func() error { t.check(); return nil })
		default:
			t.witness.noteRunning(listed)
		}
	}
	_ = checks.Wait() // the next sweep tries again
}

// removeOrphans removes the tasks that Nomad does not know, and whatever belongs to no task.
func (n *node) removeOrphans(strays []engine.Summary) {
	namedAll, slice := n.agent.namedAll(), usesSlices(n.info())
	var removing sync.WaitGroup
	for _, t := range n.tasks.all() {
		if namedAll && t.unheld.Load() {
			removing.Go(t.abandon)
		}
	}
	for _, container := range strays {
		if namedAll || spent(n.roster.Entry(container.Labels[taskLabel])) {
			removing.Go(func() { n.remove("", container.ID, slice) })
		}
	}
	removing.Wait()
	for _, id := range n.leftovers(slice) {
		if n.tasks.byID(id) == nil && (namedAll || spent(n.roster.Entry(id))) {
			n.remove(id, containerName(id), slice)
		}
	}
}

// spent says that a container is of no more use to Nomad, which does want the last output of a plain task.
func spent(entry *roster.Entry) bool {
	if entry == nil {
		return false
	}
	task := entry.Task()
	return task.State == link.Ended && (task.Runner || slices.Contains([]verdict.Reason{verdict.StartFailed, verdict.NodeRebooted}, task.Verdict.Reason))
}

// leftovers returns the ids of all tasks that have a cgroup or a socket.
func (n *node) leftovers(slice bool) []string {
	ids := n.tree(slice).Tasks()
	sockets, _ := os.ReadDir(filepath.Join(n.config.DataDir, socketsDir)) // missing until the first runner
	for _, socket := range sockets {
		ids = append(ids, socket.Name())
	}
	slices.Sort(ids)
	return slices.DeleteFunc(slices.Compact(ids), func(id string) bool { return !validID.MatchString(id) })
}

func (t *task) abandon() {
	const cause = "Nomad no longer knows the task"
	t.log.Warn("removing an orphan", "cause", cause)
	t.destroy(cause)
	_, _, _ = t.entry.Settle(roster.Attempted, verdict.New(verdict.Stopped, verdict.FromDriver, time.Now(), cause))
}
