// Package census compares what the coordinator, Nomad and Docker hold, to tell when a cluster is at rest and tidy.
package census

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
)

// JobPrefix starts the id of each environment's job, and so of each slot.
const JobPrefix = "nereus-env-"

// Census lists what differs from a cluster at rest.
type Census struct {
	Pools   []string // not exactly at their size
	Runners []string // claimed and not held by a client, or the reverse
	Jobs    []string // jobs and live allocations without a runner, or the reverse
	// Containers is how many more there are than runners.
	Containers int
}

// Err returns nil if the cluster is at rest.
func (c Census) Err() error {
	if len(c.Pools)+len(c.Runners)+len(c.Jobs) == 0 && c.Containers == 0 {
		return nil
	}
	return fmt.Errorf("not at rest: %+v", c)
}

// Take looks at a cluster whose clients hold exactly the given runners, and which runs nothing but runners.
func Take(ctx context.Context, c *cluster.Cluster, held ...string) (Census, error) {
	environments, listErr := c.Coordinator.Client.Environments(ctx)
	runners, runnersErr := c.Coordinator.Client.AllRunners(ctx, client.RunnerFilter{})
	inNomad, nomadErr := jobsAndAllocations(c)
	containers, dockerErr := c.Docker("ps", "--all", "--quiet")
	if err := errors.Join(listErr, runnersErr, nomadErr, dockerErr); err != nil {
		return Census{}, err
	}

	runners = slices.DeleteFunc(runners, func(r client.Runner) bool { return r.State == client.Ended })
	census := Census{Containers: len(strings.Fields(containers)) - len(runners)}
	var claimed, needed []string
	unclaimed := map[int]int{}
	for _, r := range runners {
		needed = append(needed, r.JobID, r.AllocationID)
		if r.State == client.Claimed {
			claimed = append(claimed, r.ID)
		} else {
			unclaimed[r.EnvironmentID]++
		}
	}
	for _, e := range environments {
		needed = append(needed, fmt.Sprint(JobPrefix, e.ID))
		if size := e.PrewarmingPoolSize; e.Pool.Idle != size || unclaimed[e.ID] != size || e.Pool.Starting != 0 {
			census.Pools = append(census.Pools, fmt.Sprintf("%d has %d unclaimed runners and %+v", e.ID, unclaimed[e.ID], e.Pool))
		}
	}
	census.Runners, census.Jobs = differences(held, claimed), differences(needed, inNomad)
	return census, nil
}

func jobsAndAllocations(c *cluster.Cluster) (ids []string, err error) {
	jobs, _, jobsErr := c.API.Jobs().List(nil)
	allocations, _, allocationsErr := c.API.Allocations().List(nil)
	for _, job := range jobs {
		ids = append(ids, job.ID)
	}
	for _, a := range allocations {
		// One that is told to stop shows by its container. Its status proves nothing: a restored snapshot can leave it
		// "running" for ever, since a client reports each end only once.
		if a.DesiredStatus == "run" && slices.Contains([]string{"pending", "running", "unknown"}, a.ClientStatus) {
			ids = append(ids, a.ID)
		}
	}
	return ids, errors.Join(jobsErr, allocationsErr)
}

// differences counts repeats too, so that two runners in one slot show.
func differences(want, got []string) (found []string) {
	extra := slices.Clone(got)
	for _, id := range want {
		if i := slices.Index(extra, id); i >= 0 {
			extra = slices.Delete(extra, i, i+1)
		} else {
			found = append(found, "missing "+id)
		}
	}
	for _, id := range extra {
		found = append(found, "extra "+id)
	}
	return found
}
