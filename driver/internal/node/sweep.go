package node

import (
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"nereus/driver/internal/sandbox/docker"
	"nereus/driver/internal/task"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

const (
	// sweepInterval trades how soon a lost event or a frozen engine is noticed against the cost of an idle node.
	sweepInterval    = 10 * time.Second
	concurrentChecks = 8
)

// SweepNeeded is for docker.Watcher.
func (n *node) SweepNeeded() {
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

// sweep compares Docker's containers with the tasks, and mends what differs. A thorough one also checks the tasks whose
// container runs. Whatever fails is tried again by the next sweep.
func (n *node) sweep(thorough bool) {
	containers, err := n.docker.List(n.ctx)
	if n.EngineAsked(err); err != nil {
		return
	}
	running := map[string]bool{}
	var strays []docker.Listed
	for _, container := range containers {
		if t := n.slots.Task(container.SandboxID); t != nil && docker.IsOwn(t.Entry().Task().ContainerID, container.ContainerID) {
			running[t.ID()] = container.Running
		} else {
			strays = append(strays, container)
		}
	}
	n.checkTasks(running, thorough)
	n.markSwept()
	n.removeOrphans(strays)
}

func (n *node) checkTasks(running map[string]bool, thorough bool) {
	var checks errgroup.Group
	checks.SetLimit(concurrentChecks)
	for _, t := range n.slots.Tasks() {
		switch {
		case t.Ended() && running[t.ID()]: // the kill that followed its verdict failed, or is under way
			checks.Go(t.KillAgain)
		case thorough || !running[t.ID()]:
			checks.Go(func() error { t.Check(); return nil })
		}
	}
	_ = checks.Wait()
}

// removeOrphans removes the slots that Nomad does not know, and the containers, cgroups and sockets that belong to no
// slot. Until Nomad has named all its tasks, it may still ask for any of those, so only the surely useless go.
func (n *node) removeOrphans(strays []docker.Listed) {
	namedAll := n.agent.namedAllTasks()
	var removing sync.WaitGroup
	if namedAll {
		removing.Go(n.slots.RemoveOrphans)
	}
	for _, container := range strays {
		if namedAll || n.uselessToNomad(container.SandboxID) {
			removing.Go(func() { _ = n.docker.RemoveContainer(n.ctx, container.ContainerID) })
		}
	}
	removing.Wait()

	ids := slices.Concat(n.docker.WithCgroup(), n.sockets.IDs())
	slices.Sort(ids)
	for _, id := range slices.Compact(ids) {
		orphaned := task.ValidID(id) && n.slots.Task(id) == nil && (namedAll || n.uselessToNomad(id))
		if orphaned && n.docker.RemoveSandbox(n.ctx, id) == nil {
			_ = n.sockets.Remove(id)
		}
	}
}

// uselessToNomad says that a task has ended and has no output that Nomad may still want to collect.
func (n *node) uselessToNomad(id string) bool {
	entry := n.roster.Entry(id)
	if entry == nil {
		return false
	}
	record := entry.Task()
	return record.State == link.Ended &&
		(record.Runner || record.Verdict.Reason == verdict.StartFailed || record.Verdict.Reason == verdict.NodeRebooted)
}
