package client

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
)

// EnvironmentSpec is what a client sets of an environment.
type EnvironmentSpec struct {
	Image              string `json:"image"`
	PrewarmingPoolSize int    `json:"prewarmingPoolSize"`
	CPULimit           int    `json:"cpuLimit"`    // MHz, a weight
	MemoryLimit        int    `json:"memoryLimit"` // MB, a ceiling
	NetworkAccess      bool   `json:"networkAccess"`
	ExposedPorts       []int  `json:"exposedPorts"`

	// MaxPoolSize lets the pool grow past PrewarmingPoolSize while claims outrun refills.
	MaxPoolSize int `json:"maxPoolSize,omitempty"`
	// Runtime is one of the Docker engine's, such as "runsc".
	Runtime string `json:"runtime,omitempty"`

	// ProcessLimit is how many processes and threads a runner's programs may have, and DiskLimit how many MB they may write.
	// In a put, nil keeps the stored value and 0 returns to the operator's default. In an answer, nil is that default.
	ProcessLimit *int `json:"processLimit,omitempty"`
	DiskLimit    *int `json:"diskLimit,omitempty"`
	// User names the image's unprivileged account. In a put, nil keeps the stored one and "" returns to "user".
	User *string `json:"user,omitempty"`
}

// KeptMaxPoolSize is what becomes of a stored MaxPoolSize that a change leaves out: it rises to a larger pool size.
func KeptMaxPoolSize(stored, poolSize int) int {
	if stored == 0 {
		return 0
	}
	return max(stored, poolSize)
}

// Environment is a stored EnvironmentSpec.
type Environment struct {
	ID int `json:"id"`
	EnvironmentSpec
	// Pool comes when it has a Problem, and with the parameter pool=true, which Client always sends.
	Pool Pool `json:"pool"`
}

// Pool is the present state of an environment's runners.
type Pool struct {
	// Target is the number of idle runners that the coordinator aims at, between the pool's size and its maximum.
	Target   int `json:"target"`
	Idle     int `json:"idle"`
	Starting int `json:"starting"`
	Used     int `json:"used"`
	Waiting  int `json:"waiting"` // claims
	// Vacant counts the slots whose runner has ended, and which get a new one without a call to Nomad.
	Vacant int `json:"vacant"`
	// Sandbox is that of its slots' latest runners, and empty while it has none. SandboxCause says why it is not the direct one.
	Sandbox      Sandbox `json:"sandbox,omitempty"`
	SandboxCause string  `json:"sandboxCause,omitempty"`
	// Problem is why the pool cannot fill.
	Problem string `json:"problem,omitempty"`
	// Note is worth knowing and no fault, such as that each runner reserves its whole memory limit.
	Note string `json:"note,omitempty"`
}

// EnvironmentList answers GET /execution-environments.
type EnvironmentList struct {
	Environments []Environment `json:"executionEnvironments"`
}

// PoolStatistics is a pool in Poseidon's words.
type PoolStatistics struct {
	ID                 int `json:"id"`
	PrewarmingPoolSize int `json:"prewarmingPoolSize"`
	IdleRunners        int `json:"idleRunners"`
	UsedRunners        int `json:"usedRunners"`
}

const environmentsPath = "/execution-environments"

func environmentPath(id int) string { return environmentsPath + "/" + strconv.Itoa(id) }

// Environments lists the environments by id.
func (c *Client) Environments(ctx context.Context) ([]Environment, error) {
	list, err := ask[EnvironmentList](ctx, c, get(environmentsPath, url.Values{"pool": {"true"}}))
	return list.Environments, err
}

// Environment returns one environment.
func (c *Client) Environment(ctx context.Context, id int) (Environment, error) {
	return ask[Environment](ctx, c, get(environmentPath(id), url.Values{"pool": {"true"}}))
}

// environmentPut sends MaxPoolSize and Runtime also when they are empty, since the coordinator keeps the stored value of
// a field that is left out. A field that is added to EnvironmentSpec later does not belong here: a program that does not
// know it must not clear it.
type environmentPut struct {
	EnvironmentSpec
	MaxPoolSize int    `json:"maxPoolSize"`
	Runtime     string `json:"runtime"`
}

// PutEnvironment creates or replaces an environment. An empty MaxPoolSize or Runtime clears the stored one. It does not
// wait for the pool to fill.
func (c *Client) PutEnvironment(ctx context.Context, id int, spec EnvironmentSpec) (created bool, err error) {
	body := environmentPut{spec, spec.MaxPoolSize, spec.Runtime}
	response, err := c.send(ctx, request{method: http.MethodPut, path: environmentPath(id), json: body})
	if err != nil {
		return false, err
	}
	return response.StatusCode == http.StatusCreated, response.Body.Close()
}

// DeleteEnvironment removes an environment and ends its runners, the claimed ones too.
func (c *Client) DeleteEnvironment(ctx context.Context, id int) error {
	return c.do(ctx, request{method: http.MethodDelete, path: environmentPath(id)})
}

// Statistics returns each environment's counts, by its id.
func (c *Client) Statistics(ctx context.Context) (map[int]PoolStatistics, error) {
	return ask[map[int]PoolStatistics](ctx, c, get("/statistics"+environmentsPath, nil))
}
