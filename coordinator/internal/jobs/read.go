package jobs

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"nereus/coordinator/internal/caller"
	"nereus/coordinator/internal/cause"
	"nereus/coordinator/internal/control"
	"nereus/coordinator/internal/fleet"
	"nereus/coordinator/internal/nomad"
	"nereus/shared/link"
)

// Read gathers a job's facts from Nomad and the drivers. An empty namespace is the coordinator's.
func Read(ctx context.Context, coordinator *control.Coordinator, namespace, id string) (f Facts, found bool, err error) {
	cluster, path := coordinator.Nomad(), "/v1/job/"+url.PathEscape(id)
	if f.Job, found, err = nomad.Get[cause.Job](ctx, cluster, namespace, path); !found || f.Job.ID != id {
		return f, false, err
	}
	evaluations, allocations := path+"/evaluations", path+"/allocations"
	if f.Job.Parent() {
		children := url.Values{"filter": {fmt.Sprintf("JobID contains %q", id+"/")}}.Encode()
		evaluations, allocations = "/v1/evaluations?"+children, "/v1/allocations?"+children
	}
	// Evaluations come first, so that no allocation is missing of one that is read as complete.
	if f.Evaluations, err = nomad.Read[[]cause.Evaluation](ctx, cluster, namespace, evaluations); err != nil {
		return f, true, err
	}
	if f.Allocations, err = nomad.Read[[]cause.Allocation](ctx, cluster, namespace, allocations); err != nil {
		return f, true, err
	}
	f.Evaluations = slices.DeleteFunc(f.Evaluations, func(e cause.Evaluation) bool { return !f.covers(e.JobID) })
	f.Allocations = slices.DeleteFunc(f.Allocations, func(a cause.Allocation) bool { return !f.covers(a.JobID) })
	f.Reports = f.readReports(ctx, coordinator)
	f.Nodes, err = f.readNodes(ctx, cluster)
	return f, true, err
}

func (f Facts) covers(jobID string) bool {
	return jobID == f.Job.ID || f.Job.Parent() && strings.HasPrefix(jobID, f.Job.ID+"/")
}

// readReports returns what drivers say of the job's tasks. Where a driver cannot be asked, Nomad's events stand in, and
// an ending that they leave open is marked as inferred.
func (f Facts) readReports(ctx context.Context, coordinator *control.Coordinator) map[string][]link.Task {
	reports := map[string][]link.Task{}
	add := func(task link.Task, linked bool) {
		if linked || task.Verdict != nil { // an unlinked driver's "running" may be long past
			reports[task.AllocID] = append(reports[task.AllocID], task)
		}
	}
	if f.Job.Parent() { // asking every node about each child would cost too much
		entries, _ := coordinator.ListRunners(ctx, func(entry fleet.Entry) bool { return f.covers(entry.JobID) })
		for _, entry := range withoutEarlierRunners(entries) {
			add(entry.Task, entry.Linked)
		}
		return reports
	}
	records, _ := coordinator.Describe(ctx, caller.Default, f.Job.ID)
	for _, record := range records {
		add(record.Task, record.Linked)
	}
	return reports
}

// withoutEarlierRunners keeps only the latest runner of each allocation, since a slot may have served thousands.
func withoutEarlierRunners(entries []fleet.Entry) []fleet.Entry {
	latest := map[string]time.Time{}
	for _, entry := range entries {
		if entry.Runner && entry.Created.After(latest[entry.AllocID]) {
			latest[entry.AllocID] = entry.Created
		}
	}
	return slices.DeleteFunc(entries, func(entry fleet.Entry) bool { return entry.Runner && entry.Created.Before(latest[entry.AllocID]) })
}

// readNodes reads the nodes only if an allocation was stopped, which is when their drain records matter.
func (f Facts) readNodes(ctx context.Context, cluster *nomad.Client) (map[string]*cause.Node, error) {
	byID := map[string]*cause.Node{}
	if !slices.ContainsFunc(f.Allocations, cause.Allocation.Stopping) {
		return byID, nil
	}
	nodes, err := nomad.Read[[]*cause.Node](ctx, cluster, "", "/v1/nodes")
	for _, node := range nodes {
		byID[node.ID] = node
	}
	return byID, err
}
