package client

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"nereus/shared/verdict"
)

// Labels are a client's own names for a runner or a snapshot.
type Labels map[string]string

// ClaimRequest asks for a runner.
type ClaimRequest struct {
	EnvironmentID     int    `json:"executionEnvironmentId"`
	InactivityTimeout int    `json:"inactivityTimeout"` // seconds; 0 is none
	Labels            Labels `json:"labels,omitempty"`
	// Wait is how many seconds to wait for a runner, up to an hour. Nil is the coordinator's default, and 0 takes only a
	// runner that is idle now.
	Wait *float64 `json:"wait,omitempty"`
	// SnapshotID makes the runner begin with that snapshot's files. Set EnvironmentID too, since 0 is an id like any other.
	SnapshotID string `json:"snapshotId,omitempty"`
	// SnapshotOnEnd makes a runner that ends as inactive, drained, preempted or stopped leave a snapshot.
	SnapshotOnEnd bool      `json:"snapshotOnEnd,omitempty"`
	KeepAlive     KeepAlive `json:"keepAlive,omitempty"`
	// IdempotencyKey makes a repeated request return the first one's runner.
	IdempotencyKey string `json:"-"`
}

// KeepAlive says what restarts a runner's inactivity timeout, besides its client's requests.
type KeepAlive string

// KeepAliveExecution makes a running program count as activity.
const KeepAliveExecution KeepAlive = "execution"

// Claim is a runner that now belongs to the client.
type Claim struct {
	RunnerID    string       `json:"runnerId"`
	MappedPorts []MappedPort `json:"mappedPorts"`
}

// MappedPort says where one of the environment's exposed ports is reached.
type MappedPort struct {
	ExposedPort int    `json:"exposedPort"`
	HostAddress string `json:"hostAddress"`
}

// RunnerChange is the body of PATCH /runners/{id}.
type RunnerChange struct {
	InactivityTimeout int `json:"inactivityTimeout"`
}

// State is how far a runner or a plain task has come.
type State string

// The states, in order. A plain task is Running where a runner is Idle and then Claimed.
const (
	Starting State = "starting"
	Running  State = "running"
	Idle     State = "idle"
	Claimed  State = "claimed"
	Ended    State = "ended"
)

// Sandbox is a way to run a runner's container.
type Sandbox string

// The sandboxes.
const (
	SandboxDirect Sandbox = "direct" // an OCI runtime that the driver calls itself
	SandboxDocker Sandbox = "docker"
	SandboxMixed  Sandbox = "mixed" // of a pool whose runners differ
)

// Task is the record of one container's life: a plain task's, or the part of a Runner that any task has.
type Task struct {
	ID           string           `json:"id"`
	Name         string           `json:"name"`
	State        State            `json:"state"`
	Image        string           `json:"image"`
	NodeID       string           `json:"nodeId"`
	NodeName     string           `json:"nodeName"`
	AllocationID string           `json:"allocationId"`
	JobID        string           `json:"jobId"`
	Created      time.Time        `json:"created,omitzero"`
	Started      time.Time        `json:"started,omitzero"`
	Verdict      *verdict.Verdict `json:"verdict,omitempty"` // once it has ended
}

// Runner is the record of a runner, live or ended.
type Runner struct {
	Task
	EnvironmentID     int          `json:"executionEnvironmentId"`
	Sandbox           Sandbox      `json:"sandbox,omitempty"`
	MappedPorts       []MappedPort `json:"mappedPorts,omitempty"`
	Labels            Labels       `json:"labels,omitempty"`
	InactivityTimeout int          `json:"inactivityTimeout,omitempty"`
	Caller            string       `json:"caller,omitempty"` // the name of the token that has claimed it
	Claimed           time.Time    `json:"claimed,omitzero"`
	LastActive        time.Time    `json:"lastActive,omitzero"`
	KeepAlive         KeepAlive    `json:"keepAlive,omitempty"`
	SnapshotOnEnd     bool         `json:"snapshotOnEnd,omitempty"`
	FinalSnapshot
	// Executions are oldest first. A list of runners leaves them out.
	Executions []Execution `json:"executions,omitempty"`
}

// RunnerFilter selects runners. Its zero value selects all.
type RunnerFilter struct {
	EnvironmentID *int
	State         State
	Labels        Labels // each must match
	Caller        string // the name of a token
	Limit         int    // of one page
	After         string // the Next of the page before
}

// RunnerPage is a part of a list of runners.
type RunnerPage struct {
	Runners []Runner `json:"runners"`
	Next    string   `json:"next,omitempty"` // empty on the last page
}

func runnerPath(id string) string { return "/runners/" + url.PathEscape(id) }

// Claim takes a runner from an environment's pool, and waits a bounded time if none is idle.
func (c *Client) Claim(ctx context.Context, claim ClaimRequest) (Claim, error) {
	return ask[Claim](ctx, c, request{method: http.MethodPost, path: "/runners", key: claim.IdempotencyKey, json: claim})
}

// Release ends a runner.
func (c *Client) Release(ctx context.Context, runnerID string) error {
	return c.do(ctx, request{method: http.MethodDelete, path: runnerPath(runnerID)})
}

// SetInactivityTimeout changes a runner's timeout and restarts it.
func (c *Client) SetInactivityTimeout(ctx context.Context, runnerID string, seconds int) error {
	return c.do(ctx, request{method: http.MethodPatch, path: runnerPath(runnerID), json: RunnerChange{seconds}})
}

// Runner returns a runner with its executions, also after its end.
func (c *Client) Runner(ctx context.Context, runnerID string) (Runner, error) {
	return ask[Runner](ctx, c, get(runnerPath(runnerID), nil))
}

// listQuery has the parameters that all lists take.
func listQuery(environmentID *int, labels Labels, caller string, limit int, after string) url.Values {
	query := url.Values{}
	if environmentID != nil {
		query.Set("executionEnvironmentId", strconv.Itoa(*environmentID))
	}
	for name, value := range labels {
		query.Add("label", name+"="+value)
	}
	if caller != "" {
		query.Set("caller", caller)
	}
	if limit != 0 {
		query.Set("limit", strconv.Itoa(limit))
	}
	if after != "" {
		query.Set("after", after)
	}
	return query
}

// Runners returns one page of runners.
func (c *Client) Runners(ctx context.Context, filter RunnerFilter) (RunnerPage, error) {
	query := listQuery(filter.EnvironmentID, filter.Labels, filter.Caller, filter.Limit, filter.After)
	if filter.State != "" {
		query.Set("state", string(filter.State))
	}
	return ask[RunnerPage](ctx, c, get("/runners", query))
}

// AllRunners returns the runners of every page.
func (c *Client) AllRunners(ctx context.Context, filter RunnerFilter) ([]Runner, error) {
	return allPages(filter.After, func(after string) ([]Runner, string, error) {
		filter.After = after
		page, err := c.Runners(ctx, filter)
		return page.Runners, page.Next, err
	})
}
