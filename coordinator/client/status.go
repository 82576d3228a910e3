package client

import (
	"context"
	"slices"
	"time"
)

// Status is the coordinator's view of the whole cluster.
type Status struct {
	Version  string `json:"version"`
	Instance string `json:"instance"` // new at each start
	// Caller is who has asked. A client is shown no nodes, and only its own environments and claims.
	Caller Caller `json:"caller,omitzero"`
	// Ready is false until the coordinator has read its environments from Nomad.
	Ready        bool          `json:"ready"`
	Nomad        NomadStatus   `json:"nomad"`
	Environments []Environment `json:"executionEnvironments"`
	Nodes        []Node        `json:"nodes"`
	// Incomplete is why the counts of runners may be too low, such as a node that has not linked since the start.
	Incomplete string `json:"incomplete,omitempty"`
	// LinkProblem says that no driver has linked although Nomad sees healthy nodes, and until when no loss is declared.
	LinkProblem string `json:"linkProblem,omitempty"`

	// Coordinators are this one and the others that live, oldest first. While Nomad is away, they are as last known.
	Coordinators []Coordinator `json:"coordinators"`
	// Leads says that this coordinator leads. Leader is the instance of whichever does, if any.
	Leads  bool   `json:"leads"`
	Leader string `json:"leader,omitempty"`
	// Alone is why no other coordinator can run beside this one, and LeadProblem why it cannot take part in the election.
	Alone       string `json:"alone,omitempty"`
	LeadProblem string `json:"leadProblem,omitempty"`
}

// Coordinator is one of those that share the cluster.
type Coordinator struct {
	Instance string    `json:"instance"`
	Host     string    `json:"host"`
	Address  string    `json:"address"` // of its API, on that host
	Version  string    `json:"version"`
	Started  time.Time `json:"started"`
	Leader   bool      `json:"leader"`
	// Leaving says that it shuts down, or has handed over to a successor.
	Leaving bool `json:"leaving"`
	// Links are the ids of the nodes whose drivers are linked to it.
	Links []string `json:"links"`
}

// Unlinked returns the names of the nodes that another coordinator reaches, and the given one does not.
func (s Status) Unlinked(c Coordinator) (names []string) {
	for _, node := range s.Nodes {
		reaches := func(c Coordinator) bool { return slices.Contains(c.Links, node.ID) }
		if !reaches(c) && slices.ContainsFunc(s.Coordinators, reaches) {
			names = append(names, node.Name)
		}
	}
	return names
}

// MayUndercount reports whether there are counts of runners, and Incomplete says why they may be too low.
func (s Status) MayUndercount() bool { return s.Ready && s.Incomplete != "" }

// NomadStatus says how well the coordinator knows Nomad's state.
type NomadStatus struct {
	Reachable bool      `json:"reachable"`
	LastList  time.Time `json:"lastList,omitzero"` // the last complete one
	Problem   string    `json:"problem,omitempty"`
	// MemoryOversubscription lets a runner reserve less than its limit.
	MemoryOversubscription bool `json:"memoryOversubscription"`
}

// Node is a Nomad client that has the driver.
type Node struct {
	ID     string `json:"id"`
	Name   string `json:"name"`
	Status string `json:"status"` // Nomad's: ready, down, disconnected
	// Draining is set while the node drains or takes no new allocations. Scheduling tells the two apart, and is empty until
	// Nomad has shown the node.
	Draining   bool       `json:"draining"`
	Scheduling Scheduling `json:"scheduling,omitempty"`

	Linked bool `json:"linked"`
	// Since is when the link last came up or broke.
	Since         time.Time `json:"since,omitzero"`
	DriverVersion string    `json:"driverVersion,omitempty"`
	Docker        string    `json:"docker,omitempty"`
	Cgroups       string    `json:"cgroups,omitempty"`
	// Problem is why the driver cannot start tasks or grant claims.
	Problem string `json:"problem,omitempty"`

	// Runtime is Docker's default runtime, which a runner gets unless its environment names one. GVisor says that it is
	// gVisor, under whatever name, and RuntimeProblem why runners cannot start under it.
	Runtime        string `json:"runtime,omitempty"`
	GVisor         bool   `json:"gvisor,omitempty"`
	RuntimeProblem string `json:"runtimeProblem,omitempty"`

	// Sandbox is what runners get unless their environment names a runtime, and empty until the driver has linked.
	// OCIRuntime runs the direct one, such as "crun 1.8.1". SandboxCause says why it is not the direct one with crun, and
	// SandboxChosen that the operator wants Docker's.
	Sandbox       Sandbox `json:"sandbox,omitempty"`
	OCIRuntime    string  `json:"ociRuntime,omitempty"`
	SandboxCause  string  `json:"sandboxCause,omitempty"`
	SandboxChosen bool    `json:"sandboxChosen,omitempty"`

	Idle   int `json:"idle"`
	Used   int `json:"used"`
	Vacant int `json:"vacant"` // slots
	// PendingSnapshots counts those of ended runners that are only on this node, as of its last report.
	PendingSnapshots int `json:"pendingSnapshots,omitempty"`
}

// Scheduling says whether Nomad places work on a node.
type Scheduling string

// The states of scheduling. An ineligible node keeps what it runs, and a draining one loses it.
const (
	SchedulingEligible   Scheduling = "eligible"
	SchedulingIneligible Scheduling = "ineligible"
	SchedulingDraining   Scheduling = "draining"
)

// DescribeSandbox returns the node's sandbox for people, such as "direct (crun 1.8.1)".
func (n Node) DescribeSandbox() string {
	if n.Sandbox == SandboxDirect {
		return string(n.Sandbox) + " (" + n.OCIRuntime + ")"
	}
	return string(n.Sandbox)
}

// Status returns coordinators, pools, nodes and links, and Nomad's state.
func (c *Client) Status(ctx context.Context) (Status, error) {
	return ask[Status](ctx, c, get("/status", nil))
}

// Version returns the commit that the coordinator was built from.
func (c *Client) Version(ctx context.Context) (string, error) {
	return ask[string](ctx, c, get("/version", nil))
}

// Health fails while a pool's idle share is under the configured threshold.
func (c *Client) Health(ctx context.Context) error { return c.do(ctx, get("/health", nil)) }

// Live succeeds whenever the coordinator answers.
func (c *Client) Live(ctx context.Context) error { return c.do(ctx, get("/live", nil)) }

// Ready succeeds once the coordinator knows its environments, and until it shuts down.
func (c *Client) Ready(ctx context.Context) error { return c.do(ctx, get("/ready", nil)) }
