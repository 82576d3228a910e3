package node

import (
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"nereus/driver/internal/sandbox"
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

// leftover is something on the node that no task had when it was listed.
type leftover struct {
	host sandbox.Host
	sandbox.Listed
}

// sweep compares the node's sandboxes with the tasks, and mends what differs. A thorough one also checks the tasks whose
// sandbox runs. Whatever fails is tried again by the next sweep.
func (n *node) sweep(thorough bool) {
	leftovers, _ := n.compare(link.Direct, thorough) // listing those cannot fail
	inDocker, err := n.compare(link.Docker, thorough)
	n.EngineAsked(err)
	n.markSwept()
	n.removeOrphans(slices.Concat(leftovers, inDocker))
	if err == nil {
		_ = n.direct.SweepNetworks(n.ctx)
	}
}

// compare checks the tasks that have a sandbox of that kind, and returns what belongs to none.
func (n *node) compare(kind link.Sandbox, thorough bool) (leftovers []leftover, _ error) {
	host := n.hosts()[kind]
	list, err := host.List(n.ctx)
	if err != nil {
		return nil, err
	}
	running := map[string]bool{}
	for _, found := range list {
		if t := n.slots.Task(found.ID); t == nil || !found.IsOwn(t.Entry().Task().ContainerID) {
			leftovers = append(leftovers, leftover{host, found})
		} else if found.Running {
			running[found.ID] = true
		}
	}
	var checks errgroup.Group
	checks.SetLimit(concurrentChecks)
	for _, t := range n.slots.Tasks() {
		switch {
		case kindOf(t.Entry().Task().Sandbox) != kind:
		case t.Ended() && running[t.ID()]: // the kill that followed its verdict failed, or is under way
			checks.Go(t.KillAgain)
		case thorough || !running[t.ID()]:
			checks.Go(func() error { t.Check(); return nil })
		}
	}
	_ = checks.Wait()
	return leftovers, nil
}

// removeOrphans removes the slots that Nomad does not know, and the sandboxes, sockets and disks that belong to no slot.
// Until Nomad has named all its tasks, it may still ask for any of those, so only the surely useless go.
func (n *node) removeOrphans(leftovers []leftover) {
	namedAll := n.agent.namedAllTasks()
	unwanted := func(id string) bool { return namedAll || n.uselessToNomad(id) }
	orphaned := func(id string) bool { return task.ValidID(id) && n.slots.Task(id) == nil && unwanted(id) }
	var removing sync.WaitGroup
	if namedAll {
		removing.Go(n.slots.RemoveOrphans)
	}
	for _, found := range leftovers {
		if found.ContainerID != "" && unwanted(found.ID) {
			removing.Go(func() { _ = found.host.RemoveListed(n.ctx, found.Listed) })
		}
	}
	removing.Wait() // a container must go before its cgroup

	for _, found := range leftovers {
		if found.ContainerID == "" && orphaned(found.ID) {
			_ = found.host.RemoveListed(n.ctx, found.Listed)
		}
	}
	for _, id := range n.sockets.IDs() {
		if orphaned(id) {
			_ = n.sockets.Remove(id)
		}
	}
	for _, id := range n.direct.Slots() {
		if namedAll && !n.slots.Holds(id) {
			n.direct.ReleaseSlot(id)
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
