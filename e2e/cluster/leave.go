package cluster

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"nereus/e2e/internal/sandbox"
	"nereus/shared/link"
)

// leaveEngine takes the cluster's tasks off a machine and an engine that outlive it. The drivers do that themselves when
// their jobs end.
func (c *Cluster) leaveEngine() error {
	err := StopAll(syscall.SIGKILL, c.CoordinatorProcesses()...) // or they would refill the pools
	if len(c.Nodes) > 0 && c.Nodes[0].Agent.Running() {
		err = errors.Join(err, c.endJobs(), StopAll(syscall.SIGTERM, c.Agents()...))
	}
	for _, n := range c.Nodes {
		err = errors.Join(err, c.removeRemains(n))
	}
	return err
}

// removeRemains stands in for a driver that was dead, or too slow to finish. It goes by that driver's id, so it touches
// nothing of another's. Mounts, and with them loop devices, go with the sandbox's folder.
func (c *Cluster) removeRemains(n *Node) error {
	token, err := os.ReadFile(filepath.Join(n.DriverDir, "token"))
	if err != nil {
		return nil //nolint:nilerr // the driver never ran
	}
	if pid, absent := n.DriverPID(); absent == nil {
		err = syscall.Kill(pid, syscall.SIGKILL)
	}
	id := link.DriverID(strings.TrimSpace(string(token)))
	for _, label := range []string{"nereus.node", "nereus.image-on", "nereus.runner-network-on"} {
		containers, failure := c.Docker("ps", "--all", "--quiet", "--filter", "label="+label+"="+id)
		if containers != "" {
			_, failure = c.Docker(append([]string{"rm", "--force"}, strings.Fields(containers)...)...)
		}
		err = errors.Join(err, failure)
	}
	return errors.Join(err, repeat(func() error { return removeCgroups("nereus_" + id[:12]) }))
}

// removeCgroups kills the processes in a driver's cgroups and removes those. It fails until the processes have ended.
func removeCgroups(tree string) (err error) {
	for _, pid := range PIDs() {
		if strings.Contains(ProcFile(pid, "cgroup"), "/"+tree) {
			_ = syscall.Kill(pid, syscall.SIGKILL) // it may have just ended
		}
	}
	for _, hierarchy := range []string{"*", ""} {
		roots, _ := filepath.Glob(filepath.Join("/sys/fs/cgroup", hierarchy, tree+"*")) // the pattern is valid
		for _, root := range roots {
			err = errors.Join(err, sandbox.RemoveCgroup(root))
		}
	}
	return err
}

// repeat returns the last error of an attempt that never succeeds.
func repeat(attempt func() error) (err error) {
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
		if err = attempt(); err == nil {
			break
		}
	}
	return err
}

func (c *Cluster) endJobs() error {
	jobs, _, err := c.API.Jobs().List(nil)
	if err != nil {
		return err
	}
	for _, job := range jobs {
		if _, _, err := c.API.Jobs().Deregister(job.ID, false, nil); err != nil {
			return err
		}
	}
	return repeat(c.allocationsEnded)
}

func (c *Cluster) allocationsEnded() error {
	allocations, _, err := c.API.Allocations().List(nil)
	for _, a := range allocations {
		if a.ClientStatus == "pending" || a.ClientStatus == "running" {
			return fmt.Errorf("allocation %s is still %s", a.ID, a.ClientStatus)
		}
	}
	return err
}
