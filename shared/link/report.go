package link

import (
	"time"

	"nereus/shared/verdict"
	"nereus/shared/wire"
)

// Report is one numbered fact from a driver; exactly one of the fields after Number is set.
//
// A link opens with a snapshot: Node, every open Slot, every Task that lives or is not settled, the most recent settled
// ones, and then Synced. What Resume asks for comes next. After that each change sends the whole new value, so the latest
// report of a task makes all earlier ones needless.
type Report struct {
	Number    uint64     `json:"number"` // rises by one, from 1 on each link
	Node      *Node      `json:"node,omitempty"`
	Slot      *Slot      `json:"slot,omitempty"`
	Task      *Task      `json:"task,omitempty"`
	Synced    bool       `json:"synced,omitempty"`
	Execution *Execution `json:"execution,omitempty"` // one that has ended
	// Gap says that the driver has forgotten some of the endings that Resume asks for.
	Gap bool `json:"gap,omitempty"`
	// Notice is another coordinator's.
	Notice *Notice `json:"notice,omitempty"`
	// Echo is what this coordinator has asked for.
	Echo *Echo `json:"echo,omitempty"`
}

// Snapshot is what the reports that open a link say.
type Snapshot struct {
	Node  Node
	Slots []Slot
	Tasks []Task
}

// Node is what a driver says of its machine.
type Node struct {
	Hostname string `json:"hostname"`
	Docker   string `json:"docker,omitempty"` // the engine's version
	Cgroups  string `json:"cgroups,omitempty"`
	// Problem is why the driver cannot start tasks.
	Problem string `json:"problem,omitempty"`
	// ClaimProblem is why the driver refuses claims.
	ClaimProblem string `json:"claimProblem,omitempty"`
	// Runtime is Docker's default runtime, which a runner gets unless its environment names one. GVisor says that it is
	// gVisor, under whatever name, and RuntimeProblem why runners cannot start under it.
	Runtime        string `json:"runtime,omitempty"`
	GVisor         bool   `json:"gvisor,omitempty"`
	RuntimeProblem string `json:"runtimeProblem,omitempty"`
	// Sandbox is what runners get unless their environment names a runtime. OCIRuntime is the program that runs Direct
	// ones, such as "crun 1.8.1". SandboxCause says why it is Docker, and SandboxChosen that the operator wants it so.
	Sandbox       Sandbox `json:"sandbox,omitempty"`
	OCIRuntime    string  `json:"ociRuntime,omitempty"`
	SandboxCause  string  `json:"sandboxCause,omitempty"`
	SandboxChosen bool    `json:"sandboxChosen,omitempty"`
	// IsolationProblem is why not even its Direct runners can isolate steps.
	IsolationProblem string `json:"isolationProblem,omitempty"`
	// Spooled counts the snapshots that wait for a Collect, or are being packed for one.
	Spooled int `json:"spooled,omitempty"`
}

// Sandbox is a way to run a task's container. A record without one stems from a driver that knew only Docker.
type Sandbox string

// The sandboxes.
const (
	Docker Sandbox = "docker"
	// Direct is an OCI runtime that the driver calls itself, on an overlay of the image that Docker holds.
	Direct Sandbox = "direct"
)

// State is how far a task has come. It only advances, by the rules of package lifecycle.
type State string

// The states, in order. A plain task is Running where a runner is Idle and then Claimed.
const (
	Starting State = "starting"
	Running  State = "running"
	Idle     State = "idle"
	Claimed  State = "claimed"
	Ended    State = "ended"
)

// Task is a driver's record of a runner or a plain task.
type Task struct {
	// ID is a runner's id, "<environment>-<uuid>", or for a plain task a uuid. The driver mints it at each start.
	ID string `json:"id"`
	// Revision rises with each change, also across the driver's restarts. Of two copies the higher one is newer. A
	// driver takes all revisions from one counter, which follows its clock in microseconds.
	Revision uint64 `json:"revision"`
	State    State  `json:"state"`

	Name      string    `json:"name"`
	AllocID   string    `json:"allocId"`
	JobID     string    `json:"jobId"`
	Namespace string    `json:"namespace"`
	NodeID    string    `json:"nodeId"`
	NodeName  string    `json:"nodeName"`
	Image     string    `json:"image"`
	Sandbox   Sandbox   `json:"sandbox,omitempty"`
	Created   time.Time `json:"created"`
	Started   time.Time `json:"started,omitzero"`

	Runner      bool   `json:"runner,omitempty"`
	Environment int    `json:"environment,omitempty"`
	Ports       []Port `json:"ports,omitempty"`
	// StepRoom is set if the runner can isolate steps.
	StepRoom *StepRoom `json:"stepRoom,omitempty"`
	// ImageDigest is set if the runner can take and restore snapshots. It stands for the image's layers, variables and working
	// folder, and unlike Docker's id is the same under every image store.
	ImageDigest Digest `json:"imageDigest,omitempty"`
	// Admitted is set by Admit or a claim, and passes to the slot's later runners.
	Admitted bool `json:"admitted,omitempty"`
	// Lease is set from the claim on, and stays after the end.
	Lease *Lease `json:"lease,omitempty"`

	// Verdict is set when State is Ended. A runner that the driver decides to end is Ended from the moment that is
	// journalled, before its container is gone.
	Verdict *verdict.Verdict `json:"verdict,omitempty"`
	// NodeFault marks a failed start that another node would not share, such as a full disk.
	NodeFault bool `json:"nodeFault,omitempty"`
	// Settled says that Nomad has nothing to add to the verdict. Only Stopped needs Settle to become so; the driver
	// settles every other ending itself.
	Settled bool `json:"settled,omitempty"`
	// FinalSnapshot is set with the verdict, if the lease asks for one.
	FinalSnapshot *FinalSnapshot `json:"finalSnapshot,omitempty"`
}

// Port is a runner's published port.
type Port struct {
	Exposed     int    `json:"exposed"`
	HostAddress string `json:"hostAddress"`
}

// Lease is a granted claim.
type Lease struct {
	ClaimID     string        `json:"claimId"`              // also names the owner; see the function ClaimID
	Coordinator string        `json:"coordinator"`          // the instance that asked
	Inactivity  time.Duration `json:"inactivity,omitempty"` // 0 is no limit
	Labels      Labels        `json:"labels,omitempty"`
	// Key and Digest are hashes of the client's idempotency key and of its request.
	Key    string `json:"key,omitempty"`
	Digest string `json:"digest,omitempty"`

	// A driver below SnapshotsVersion drops the next four. From is the digest of a snapshot's content, for Restore. SnapshotLimit is
	// TakeSnapshot.Limit for the FinalSnapshot.
	From          Digest    `json:"from,omitempty"`
	SnapshotOnEnd bool      `json:"snapshotOnEnd,omitempty"`
	SnapshotLimit int64     `json:"snapshotLimit,omitempty"`
	KeepAlive     KeepAlive `json:"keepAlive,omitempty"`

	// The driver sets the rest.
	Granted time.Time `json:"granted,omitzero"`
	// LastActive changes without a report; Describe gives its present value.
	LastActive time.Time `json:"lastActive,omitzero"`
	// Confirmed says that the client has heard of the claim: Amend said so, or the runner was used.
	Confirmed bool `json:"confirmed,omitempty"`
}

// Labels are a client's own names for a runner.
type Labels map[string]string

// Execution is a driver's record of one command in a runner.
type Execution struct {
	ID          string       `json:"id"`
	RunnerID    string       `json:"runnerId"`
	Environment int          `json:"environment"`
	Digest      string       `json:"digest,omitempty"`
	Summary     string       `json:"summary"`
	Phase       wire.Phase   `json:"phase"`
	Detached    bool         `json:"detached,omitempty"`
	Created     time.Time    `json:"created"`
	Started     time.Time    `json:"started,omitzero"`
	Written     wire.Offsets `json:"written,omitzero"`
	// Verdict is set once it has ended. With OOMKilled, Signal is 9 if the command itself was killed, and 0 if a shell
	// outlived its child.
	Verdict *verdict.Verdict `json:"verdict,omitempty"`
	Usage   wire.Usage       `json:"usage,omitzero"`
	// LeftProcesses is as in wire.Status, and nil for an isolated step.
	LeftProcesses *bool `json:"leftProcesses,omitempty"`
	// EndedFirst marks one of an isolated step and its peer.
	EndedFirst bool `json:"endedFirst,omitempty"`
	// Revision is given once, when it ends. A driver reports its executions in the order of their revisions.
	Revision uint64 `json:"revision,omitempty"`
}

// AfterRunner returns the execution as it is once its runner has ended with that verdict, which may be nil. An
// execution that had not ended is cut off as RunnerEnded. One that was cut off follows when the runner's verdict is
// refined. One that ended by itself stays as it is.
func (e Execution) AfterRunner(runner *verdict.Verdict) Execution {
	if runner == nil {
		return e
	}
	if own := e.Verdict; own != nil {
		upToDate := own.RunnerReason == runner.Reason && len(own.Evidence) >= len(runner.Evidence)
		if own.Reason != verdict.RunnerEnded || upToDate {
			return e
		}
	}
	e.Phase, e.Verdict = wire.Ended, new(runner.OfExecution())
	return e
}

func (Report) Kind() wire.Kind    { return KindReport }
func (Task) Kind() wire.Kind      { return KindTask }
func (Execution) Kind() wire.Kind { return KindExecution }
