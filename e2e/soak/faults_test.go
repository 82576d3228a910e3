//go:build slow

package soak

import (
	"context"
	"errors"
	"math/rand/v2"
	"syscall"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/shared/retry"
	"nereus/shared/verdict"
)

// nodeGrace is well above every fault but the loss of a node.
const nodeGrace = 40 * time.Second

// injection is one fault being done and undone. It notes in the record what harm that may do.
type injection struct {
	*cluster.Cluster
	ctx    context.Context
	random *rand.Rand
	node   *cluster.Node
	record *Fault
}

type faultKind struct {
	name string
	// resets says that it restarts a process of Nereus's, which hides that process's leaks.
	resets bool
	inject func(injection) error
}

var faultKinds = []faultKind{
	{"server stopped", false, func(i injection) error { return i.outage(syscall.SIGTERM, i.Servers[0].Process) }},
	{"server killed", false, func(i injection) error { return i.outage(syscall.SIGKILL, i.Servers[0].Process) }},
	{"agent stopped", true, func(i injection) error { return i.outage(syscall.SIGTERM, i.node.Agent) }},
	{"agent killed", false, func(i injection) error { return i.outage(syscall.SIGKILL, i.node.Agent) }},
	{"all agents stopped", true, func(i injection) error { return i.outage(syscall.SIGTERM, i.Agents()...) }},
	{"driver killed", true, injection.killDriver},
	{"coordinator killed", true, func(i injection) error {
		i.record.BreaksStreams = true
		return i.outage(syscall.SIGKILL, i.Coordinator.Process)
	}},
	{"engine restarted", false, func(i injection) error {
		i.record.Ends = verdict.EngineRestarted
		return i.Engine.Restart(syscall.SIGTERM)
	}},
	{"link cut", false, func(i injection) error { return i.block(i.node.Link, (*cluster.Gate).Cut, i.moment()) }},
	{"link stalled", false, func(i injection) error { return i.block(i.node.Link, (*cluster.Gate).Stall, i.moment()) }},
	{"node cut from Nomad", false, func(i injection) error { return i.block(i.node.RPC, (*cluster.Gate).Cut, i.moment()) }},
	{"coordinator cut from Nomad", false, func(i injection) error { return i.block(i.Coordinator.Nomad, (*cluster.Gate).Cut, i.moment()) }},
	{"node lost", false, func(i injection) error {
		i.record.Ends, i.record.NodeID = verdict.NodeLost, i.node.ID
		i.node.RPC.Cut()
		defer i.node.RPC.Heal()
		return i.block(i.node.Link, (*cluster.Gate).Cut, nodeGrace+5*time.Second)
	}},
	{"node drained", false, injection.drain},
	{"allocation stopped", false, func(i injection) error {
		return i.endRunner(verdict.Stopped, func(r client.Runner) (string, error) { return i.Nomad("alloc", "stop", "-detach", r.AllocationID) })
	}},
	{"allocation restarted", false, func(i injection) error {
		return i.endRunner(verdict.Restarted, func(r client.Runner) (string, error) { return i.Nomad("alloc", "restart", r.AllocationID) })
	}},
	{"container killed", false, func(i injection) error { return i.endRunner(verdict.KilledExternally, i.killContainer) }},
	{"garbage collected", false, func(i injection) error { return i.API.System().GarbageCollect() }},
}

func (i injection) moment() time.Duration {
	return time.Duration(i.random.IntN(8000)) * time.Millisecond
}

// lasts keeps things as they are. The length is drawn from the seed and is part of the fault: nothing is waited for.
func (i injection) lasts(length time.Duration) { _ = retry.Wait(i.ctx, length) }

func (i injection) outage(signal syscall.Signal, processes ...*cluster.Process) error {
	err := cluster.StopAll(signal, processes...)
	i.lasts(i.moment())
	return errors.Join(err, cluster.StartAll(processes...))
}

func (i injection) block(gate *cluster.Gate, how func(*cluster.Gate), length time.Duration) error {
	how(gate)
	i.lasts(length)
	gate.Heal()
	return nil
}

func (i injection) killDriver() error {
	pid, err := i.node.DriverPID()
	if err != nil {
		return err
	}
	return syscall.Kill(pid, syscall.SIGKILL)
}

func (i injection) drain() error {
	i.record.Ends, i.record.NodeID = verdict.Drained, i.node.ID
	if _, err := i.API.Nodes().UpdateDrain(i.node.ID, &nomad.DrainSpec{Deadline: time.Second}, false, nil); err != nil {
		return err
	}
	i.lasts(3*time.Second + i.moment())
	_, err := i.API.Nodes().UpdateDrain(i.node.ID, nil, true, nil)
	return err
}

// endRunner picks a claimed runner. That its client releases it first, so that end fails, is part of the game.
func (i injection) endRunner(reason verdict.Reason, end func(client.Runner) (string, error)) error {
	claimed, err := i.Coordinator.Client.AllRunners(i.ctx, client.RunnerFilter{State: client.Claimed})
	if len(claimed) > 0 {
		victim := claimed[i.random.IntN(len(claimed))]
		i.record.Ends, i.record.RunnerID = reason, victim.ID
		if _, err := end(victim); err != nil {
			i.record.Name += " (in vain)"
		}
	}
	return err
}

func (i injection) killContainer(r client.Runner) (string, error) {
	container, err := i.Docker("ps", "--quiet", "--filter", "label=nereus.task="+r.ID)
	if err != nil {
		return "", err
	}
	return i.Docker("kill", container)
}
