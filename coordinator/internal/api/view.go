package api

import (
	"cmp"
	"time"

	"nereus/coordinator/client"
	"nereus/coordinator/internal/caller"
	"nereus/coordinator/internal/control"
	"nereus/coordinator/internal/explain"
	"nereus/coordinator/internal/fleet"
	"nereus/shared/link"
	"nereus/shared/wire"
)

// each maps a list, and never returns nil, which JSON would show as null.
func each[From, To any](list []From, convert func(From) To) []To {
	converted := make([]To, len(list))
	for i, item := range list {
		converted[i] = convert(item)
	}
	return converted
}

// taskOf returns a driver's record as the API shows it.
func taskOf(task link.Task) client.Task {
	return client.Task{
		ID: task.ID, Name: task.Name, State: client.State(task.State), Image: task.Image,
		NodeID: task.NodeID, NodeName: task.NodeName, AllocationID: task.AllocID, JobID: task.JobID,
		Created: task.Created, Started: task.Started, Verdict: task.Verdict,
	}
}

func runnerOf(task link.Task) client.Runner {
	runner := client.Runner{Task: taskOf(task), EnvironmentID: task.Environment, Sandbox: runnerSandbox(task), MappedPorts: each(task.Ports, portOf)}
	if lease := task.Lease; lease != nil {
		runner.Labels, runner.InactivityTimeout = client.Labels(lease.Labels), int(lease.Inactivity/time.Second)
		runner.Caller, runner.Claimed, runner.LastActive = lease.Caller(), lease.Granted, lease.LastActive
		runner.KeepAlive, runner.SnapshotOnEnd, runner.FinalSnapshot = client.KeepAlive(lease.KeepAlive), lease.SnapshotOnEnd, finalSnapshotOf(task)
	}
	return runner
}

func callerOf(c caller.Caller) client.Caller {
	return client.Caller{Name: c.Name, Role: client.Role(c.Role), Environments: c.Environments, MaxRunners: c.MaxRunners, MaxStoreMB: c.MaxStoreMB}
}

func portOf(port link.Port) client.MappedPort {
	return client.MappedPort{ExposedPort: port.Exposed, HostAddress: port.HostAddress}
}

func executionOf(record link.Execution) client.Execution {
	return client.Execution{
		ID: record.ID, RunnerID: record.RunnerID, Command: record.Summary, Phase: client.Phase(record.Phase),
		Detached: record.Detached, Created: record.Created, Started: record.Started,
		Written: client.Offsets{Stdout: record.Written.Stdout, Stderr: record.Written.Stderr},
		Verdict: record.Verdict, Usage: usageOf(record),
	}
}

// usageOf returns nil for a program that was not measured to its end.
func usageOf(record link.Execution) *client.Usage {
	if record.Verdict == nil || record.Usage == (wire.Usage{}) {
		return nil
	}
	usage := record.Usage
	return &client.Usage{WallMs: milliseconds(usage.Wall), CPUMs: milliseconds(usage.CPU), PeakMemoryBytes: usage.PeakMemory}
}

func milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }

func fileEntryOf(entry wire.Entry) client.FileEntry {
	return client.FileEntry{
		Name: entry.Name, EntryType: entry.Type, LinkTarget: entry.LinkTarget, Size: entry.Size,
		ModificationTime: entry.Modified, Permissions: entry.Permissions, Owner: entry.Owner, Group: entry.Group,
	}
}

func runnerWithExecutions(record control.Record) client.Runner {
	runner := runnerOf(record.Task)
	runner.Executions = each(record.Executions, executionOf)
	return runner
}

func eventOf(event control.Event) client.Event {
	task := event.Task
	view := client.Event{
		ID: event.ID, Kind: explain.KindOf(task), Subject: task.ID, AllocationID: task.AllocID, JobID: task.JobID, NodeName: task.NodeName,
		Verdict: event.Verdict(), AfterGap: event.AfterGap,
	}
	if task.Runner {
		view.RunnerID, view.EnvironmentID, view.Caller = task.ID, &task.Environment, task.Caller()
	}
	if execution := event.Execution; execution != nil {
		view.Kind, view.Subject, view.Command, view.Usage = client.KindExecution, execution.ID, execution.Summary, usageOf(*execution)
	}
	return view
}

func environmentOf(pool fleet.Pool, nodes []fleet.Node) client.Environment {
	environment := client.Environment{ID: pool.ID, EnvironmentSpec: client.EnvironmentSpec{
		Image: pool.Image, PrewarmingPoolSize: pool.PoolSize, CPULimit: pool.CPUMHz, MemoryLimit: pool.MemoryMB,
		NetworkAccess: pool.Network, MaxPoolSize: pool.MaxPoolSize, Runtime: pool.Runtime,
		ProcessLimit: unlessZero(pool.Processes), DiskLimit: unlessZero(pool.DiskMB), User: unlessZero(pool.User),
	}}
	if len(pool.Ports) > 0 { // Poseidon's empty list is null
		environment.ExposedPorts = pool.Ports
	}
	environment.Pool = client.Pool{
		Target: pool.Target, Idle: pool.Idle, Starting: pool.Starting, Used: pool.Used, Waiting: pool.Waiting, Vacant: pool.Vacant,
		Problem: pool.Problem, Note: pool.Notice,
	}
	environment.Pool.Sandbox, environment.Pool.SandboxCause = poolSandbox(pool, nodes)
	return environment
}

func unlessZero[T int | string](value T) *T {
	var zero T
	if value == zero {
		return nil
	}
	return &value
}

func nodeOf(node fleet.Node) client.Node {
	view := client.Node{
		ID: node.ID, Name: node.Name, Status: node.Status, Draining: node.Draining || node.Eligibility == "ineligible",
		Linked: node.Linked, Since: node.Since, DriverVersion: node.Release, Docker: node.Report.Docker, Cgroups: node.Report.Cgroups,
		Problem: cmp.Or(node.Report.Problem, node.Report.ClaimProblem), Idle: node.Idle, Used: node.Used, Vacant: node.Vacant,
		Runtime: node.Report.Runtime, GVisor: node.Report.GVisor, RuntimeProblem: node.Report.RuntimeProblem,
		OCIRuntime: node.Report.OCIRuntime, SandboxChosen: node.Report.SandboxChosen, PendingSnapshots: node.Report.Spooled,
	}
	if view.Scheduling = client.Scheduling(node.Eligibility); node.Draining {
		view.Scheduling = client.SchedulingDraining
	}
	view.Sandbox, view.SandboxCause = nodeSandbox(node.Report)
	if node.HasDriver && !node.Healthy {
		view.Problem = cmp.Or(view.Problem, node.Health)
	}
	return view
}
