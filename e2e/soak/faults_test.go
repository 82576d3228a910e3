//go:build slow

package soak

import (
	"context"
	"errors"
	"math/rand/v2"
	"strings"
	"syscall"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/shared/link"
	"nereus/shared/retry"
	"nereus/shared/verdict"
)

// nodeGrace is well above every fault but the loss of a node.
const nodeGrace = 40 * time.Second

// pastTheLock is long enough for another coordinator to take the lead.
const pastTheLock = 25 * time.Second

// injection is one fault being done and undone. It notes in the record what harm that may do.
type injection struct {
	*cluster.Cluster
	ctx         context.Context
	random      *rand.Rand
	node        *cluster.Node
	coordinator *cluster.Coordinator
	record      *Fault
}

type faultKind struct {
	name string
	// resets says that it restarts a process of Nereus's, which hides that process's leaks.
	resets bool
	inject func(injection) error
}

const nodeLost = "node lost"

var faultKinds = []faultKind{
	{"server stopped", false, func(i injection) error { return i.outage(syscall.SIGTERM, i.Servers[0].Process) }},
	{"server killed", false, func(i injection) error { return i.outage(syscall.SIGKILL, i.Servers[0].Process) }},
	{"agent stopped", true, func(i injection) error { return i.outage(syscall.SIGTERM, i.node.Agent) }},
	{"agent killed", false, func(i injection) error { return i.outage(syscall.SIGKILL, i.node.Agent) }},
	{"all agents stopped", true, func(i injection) error { return i.outage(syscall.SIGTERM, i.Agents()...) }},
	{"driver killed", true, injection.killDriver},
	{"coordinator killed", true, func(i injection) error {
		i.record.BreaksStreams = true
		return i.outage(syscall.SIGKILL, i.coordinator.Process)
	}},
	{"all coordinators killed", true, func(i injection) error {
		i.record.BreaksStreams = true
		return i.outage(syscall.SIGKILL, i.CoordinatorProcesses()...)
	}},
	{"coordinator stopped", true, func(i injection) error { return i.outage(syscall.SIGTERM, i.coordinator.Process) }},
	// A reload lasts until the old process is done, since a link that it loses meanwhile cancels its programs.
	{"coordinator reloaded", true, func(i injection) error { return errors.Join(i.coordinator.Reload(), i.AwaitPredecessors()) }},
	{"coordinator paused", false, func(i injection) error { return i.pause(i.moment()) }},
	{"coordinator paused past its lock", false, func(i injection) error { return i.pause(pastTheLock) }},
	{"driver killed again and again", true, injection.killDriverRepeatedly},
	{"engine stopped", false, func(i injection) error { return i.engineOutage(syscall.SIGTERM) }},
	{"engine killed", false, func(i injection) error { return i.engineOutage(syscall.SIGKILL) }},
	{"image holders removed", false, injection.removeHolders},
	{"links cut", false, func(i injection) error { return i.block(i.node.Link, (*cluster.Gate).Cut, i.moment()) }},
	{"links stalled", false, func(i injection) error { return i.block(i.node.Link, (*cluster.Gate).Stall, i.moment()) }},
	{"one coordinator's link cut", false, func(i injection) error {
		return i.block(i.coordinator.Link(i.node), (*cluster.Gate).Cut, i.moment())
	}},
	{"node cut from Nomad", false, func(i injection) error { return i.block(i.node.RPC, (*cluster.Gate).Cut, i.moment()) }},
	{"coordinator cut from Nomad", false, func(i injection) error { return i.block(i.coordinator.Nomad, (*cluster.Gate).Cut, i.moment()) }},
	{nodeLost, false, func(i injection) error {
		i.record.Ends, i.record.NodeID = verdict.NodeLost, i.node.ID
		i.node.RPC.Cut()
		defer i.node.RPC.Heal()
		return i.block(i.node.Link, (*cluster.Gate).Cut, nodeGrace+5*time.Second)
	}},
	{"node drained", false, injection.drain},
	{"allocation stopped", false, func(i injection) error {
		return i.endSlot(verdict.Stopped, "alloc", "stop", "-detach")
	}},
	{"allocation restarted", false, func(i injection) error {
		return i.endSlot(verdict.Restarted, "alloc", "restart")
	}},
	{"runner killed", false, injection.killRunner},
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

func (i injection) pause(length time.Duration) error {
	err := i.coordinator.Pause()
	i.lasts(length)
	return errors.Join(err, i.coordinator.Resume())
}

func (i injection) killDriver() error {
	pid, err := i.node.DriverPID()
	if err != nil {
		return err
	}
	return syscall.Kill(pid, syscall.SIGKILL)
}

// killDriverRepeatedly also meets a driver while it adopts the sandboxes of the one before.
func (i injection) killDriverRepeatedly() error {
	for range 3 {
		var err error
		poll(i.ctx, 100*time.Millisecond, stuck, func() bool {
			err = i.killDriver()
			return err == nil
		})
		if err != nil {
			return err
		}
		i.lasts(i.moment() / 4)
	}
	return nil
}

// engineOutage may end only the runners whose network Docker holds.
func (i injection) engineOutage(signal syscall.Signal) error {
	i.record.Ends, i.record.Environment = verdict.EngineRestarted, networkedEnvironment
	return i.outage(signal, i.Engine)
}

// removeHolders takes the files of their image from the runners of a node.
func (i injection) removeHolders() error {
	i.record.Ends, i.record.NodeID = verdict.KilledExternally, i.node.ID
	node, _, err := i.API.Nodes().Info(i.node.ID, nil)
	if err != nil {
		return err
	}
	holders, err := i.Docker("ps", "--quiet", "--filter", "label=nereus.image-on="+node.Attributes[link.DriverIDAttribute])
	if err != nil {
		return err
	}
	if _, err := i.Docker(append([]string{"rm", "--force"}, strings.Fields(holders)...)...); err != nil {
		i.record.Name += " (in vain)" // the node has no slot
	}
	return nil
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

// strike picks a claimed runner. That its client releases it first, so that the blow fails, is part of the game.
func (i injection) strike(blow func(client.Runner) error) error {
	claimed, err := i.Entrance().AllRunners(i.ctx, client.RunnerFilter{State: client.Claimed})
	if len(claimed) == 0 || blow(claimed[i.random.IntN(len(claimed))]) != nil {
		i.record.Name += " (in vain)"
	}
	return err
}

func (i injection) killRunner() error {
	return i.strike(func(r client.Runner) error {
		i.record.Ends, i.record.RunnerID = verdict.KilledExternally, r.ID
		return i.KillRunner(r.ID)
	})
}

// endSlot runs a command of Nomad's on an allocation, which by then may serve a later runner.
func (i injection) endSlot(reason verdict.Reason, command ...string) error {
	return i.strike(func(r client.Runner) error {
		i.record.Ends, i.record.AllocationID = reason, r.AllocationID
		_, err := i.Nomad(append(command, r.AllocationID)...)
		return err
	})
}
