// Package census compares what the coordinator, Nomad, Docker and the kernel hold, to tell when a cluster is at rest and tidy.
package census

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	nomad "github.com/hashicorp/nomad/api"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
)

// JobPrefix starts the id of each environment's job, and so of each slot.
const JobPrefix = "nereus-env-"

// Kind is what a census counts.
type Kind string

// The kinds. From Processes on, they are what a sandbox or a slot can leave on its node.
const (
	Pools   Kind = "pools"   // not exactly at their size
	Runners Kind = "runners" // claimed and not held by a client, or the reverse
	Jobs    Kind = "jobs"    // jobs and live allocations that neither have a runner nor count as vacant, or the reverse

	Processes   Kind = "processes"
	Cgroups     Kind = "cgroups"
	Folders     Kind = "folders"
	Mounts      Kind = "mounts"
	LoopDevices Kind = "loop devices"
	Containers  Kind = "containers"
	Holders     Kind = "image holders"
)

var kinds = []Kind{Pools, Runners, Jobs, Processes, Cgroups, Folders, Mounts, LoopDevices, Containers, Holders}

// Census lists what differs from a cluster at rest. It has no entry for a kind that is in order.
type Census map[Kind][]string

func (c Census) add(kind Kind, findings ...string) {
	if len(findings) > 0 {
		c[kind] = append(c[kind], findings...)
	}
}

// Err returns nil if the cluster is at rest.
func (c Census) Err() error {
	if len(c) == 0 {
		return nil
	}
	return fmt.Errorf("not at rest: %v", c)
}

// Counts gives the number of findings of every kind, in one line.
func (c Census) Counts() string {
	var counts []string
	for _, kind := range kinds {
		counts = append(counts, fmt.Sprint(kind, " ", len(c[kind])))
	}
	return strings.Join(counts, ", ")
}

// Take looks at a cluster whose clients hold exactly the given runners, and which runs nothing but runners. Every
// coordinator that runs must see it so.
func Take(ctx context.Context, c *cluster.Cluster, held ...string) (Census, error) {
	running := slices.DeleteFunc(slices.Clone(c.Coordinators), func(co *cluster.Coordinator) bool { return !co.Running() })
	if len(running) == 0 {
		return nil, errors.New("no coordinator runs")
	}
	return TakeThrough(ctx, c, running, held...)
}

// TakeThrough is Take by the word of these coordinators alone.
func TakeThrough(ctx context.Context, c *cluster.Cluster, coordinators []*cluster.Coordinator, held ...string) (census Census, err error) {
	jobs, _, jobsErr := c.API.Jobs().List(nil)
	allocations, allocationsErr := liveAllocations(c)
	if err := errors.Join(jobsErr, allocationsErr); err != nil {
		return nil, err
	}
	for _, co := range coordinators {
		environments, listErr := co.Client.Environments(ctx)
		runners, runnersErr := livingRunners(ctx, co.Client)
		if err := errors.Join(listErr, runnersErr); err != nil {
			return nil, fmt.Errorf("%s: %w", co.Name, err)
		}
		if census == nil {
			if census, err = takeOnNodes(c, runners, allocations); err != nil {
				return nil, err
			}
		}
		for kind, findings := range compare(environments, runners, jobs, allocations, held) {
			for _, finding := range findings {
				census.add(kind, finding+" ("+co.Name+")")
			}
		}
	}
	return census, nil
}

// compare holds one coordinator's view against Nomad's and the clients'.
func compare(environments []client.Environment, runners []client.Runner, jobs []*nomad.JobListStub, allocations []*nomad.AllocationListStub, held []string) Census {
	census := Census{}
	var claimed, needed, inNomad []string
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
		needed = slices.Concat(needed, []string{fmt.Sprint(JobPrefix, e.ID)}, vacantSlots(e, runners, allocations))
		if size := e.PrewarmingPoolSize; e.Pool.Idle != size || unclaimed[e.ID] != size || e.Pool.Starting != 0 {
			census.add(Pools, fmt.Sprintf("%d has %d unclaimed runners and %+v", e.ID, unclaimed[e.ID], e.Pool))
		}
	}
	for _, job := range jobs {
		inNomad = append(inNomad, job.ID)
	}
	for _, a := range allocations {
		inNomad = append(inNomad, a.ID)
	}
	census.add(Runners, differences(held, claimed)...)
	census.add(Jobs, differences(needed, inNomad)...)
	return census
}

// TakeOnNodes counts only what is left on the nodes, beside these runners and Nomad's slots. It needs no coordinator and
// no driver.
func TakeOnNodes(c *cluster.Cluster, runners ...client.Runner) (Census, error) {
	allocations, err := liveAllocations(c)
	if err != nil {
		return nil, err
	}
	return takeOnNodes(c, runners, allocations)
}

// TakeOfEmptyNodes is TakeOnNodes for nodes that should have neither a task nor a slot.
func TakeOfEmptyNodes(c *cluster.Cluster) (Census, error) { return takeOnNodes(c, nil, nil) }

// livingRunners asks by state, since a busy cluster remembers very many that have ended.
func livingRunners(ctx context.Context, api *client.Client) (living []client.Runner, err error) {
	for _, state := range []client.State{client.Starting, client.Idle, client.Claimed} {
		runners, err := api.AllRunners(ctx, client.RunnerFilter{State: state})
		if err != nil {
			return nil, err
		}
		living = append(living, runners...)
	}
	return living, nil
}

func liveAllocations(c *cluster.Cluster) ([]*nomad.AllocationListStub, error) {
	allocations, _, err := c.API.Allocations().List(nil)
	// One that is told to stop shows by what it has on its node. Its status proves nothing: a restored snapshot can leave
	// it "running" for ever, since a client reports each end only once.
	return slices.DeleteFunc(allocations, func(a *nomad.AllocationListStub) bool {
		return a.DesiredStatus != "run" || !slices.Contains([]string{"pending", "running", "unknown"}, a.ClientStatus)
	}), err
}

// vacantSlots returns the ids of a job and of its allocation for each slot that a pool counts as vacant.
func vacantSlots(e client.Environment, runners []client.Runner, allocations []*nomad.AllocationListStub) (ids []string) {
	vacant := e.Pool.Vacant
	for _, a := range allocations {
		occupied := slices.ContainsFunc(runners, func(r client.Runner) bool { return r.AllocationID == a.ID })
		if vacant > 0 && !occupied && strings.HasPrefix(a.JobID, fmt.Sprint(JobPrefix, e.ID, "/")) {
			ids, vacant = append(ids, a.JobID, a.ID), vacant-1
		}
	}
	return append(ids, slices.Repeat([]string{fmt.Sprint("a vacant slot of pool ", e.ID)}, vacant)...)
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
