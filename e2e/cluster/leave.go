package cluster

import (
	"errors"
	"fmt"
	"syscall"
	"time"
)

// leaveEngine takes the cluster's containers off an engine that outlives it. The drivers do that themselves when their
// jobs end, so nothing here can touch another's container.
func (c *Cluster) leaveEngine() error {
	if len(c.Nodes) == 0 || !c.Nodes[0].Agent.Running() {
		return nil
	}
	var err error
	if c.Coordinator != nil {
		err = c.Coordinator.Stop(syscall.SIGKILL) // or it would refill the pools
	}
	return errors.Join(err, c.endJobs(), StopAll(syscall.SIGTERM, c.Agents()...))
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
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
		if err = c.allocationsEnded(); err == nil {
			break
		}
	}
	return err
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
