package client

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"nereus/shared/verdict"
)

// Labels are a client's own names for a runner.
type Labels map[string]string

// ClaimRequest asks for a runner.
type ClaimRequest struct {
	EnvironmentID     int    `json:"executionEnvironmentId"`
	InactivityTimeout int    `json:"inactivityTimeout"` // seconds; 0 is none
	Labels            Labels `json:"labels,omitempty"`
	// Wait is how many seconds to wait for a runner, up to an hour. Nil is the coordinator's default, and 0 takes only a
	// runner that is idle now.
	Wait *float64 `json:"wait,omitempty"`
	// IdempotencyKey makes a repeated request return the first one's runner.
	IdempotencyKey string `json:"-"`
}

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
	Claimed           time.Time    `json:"claimed,omitzero"`
	LastActive        time.Time    `json:"lastActive,omitzero"`
	// Executions are oldest first. A list of runners leaves them out.
	Executions []Execution `json:"executions,omitempty"`
}

// RunnerFilter selects runners. Its zero value selects all.
type RunnerFilter struct {
	EnvironmentID *int
	State         State
	Labels        Labels // each must match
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

// Runners returns one page of runners.
func (c *Client) Runners(ctx context.Context, filter RunnerFilter) (RunnerPage, error) {
	query := url.Values{}
	if filter.EnvironmentID != nil {
		query.Set("executionEnvironmentId", strconv.Itoa(*filter.EnvironmentID))
	}
	if filter.State != "" {
		query.Set("state", string(filter.State))
	}
	for name, value := range filter.Labels {
		query.Add("label", name+"="+value)
	}
	if filter.Limit != 0 {
		query.Set("limit", strconv.Itoa(filter.Limit))
	}
	if filter.After != "" {
		query.Set("after", filter.After)
	}
	return ask[RunnerPage](ctx, c, get("/runners", query))
}

// AllRunners returns the runners of every page.
func (c *Client) AllRunners(ctx context.Context, filter RunnerFilter) ([]Runner, error) {
	var runners []Runner
	for {
		page, err := c.Runners(ctx, filter)
		if err != nil {
			return nil, err
		}
		runners = append(runners, page.Runners...)
		if page.Next == "" {
			return runners, nil
		}
		filter.After = page.Next
	}
}
