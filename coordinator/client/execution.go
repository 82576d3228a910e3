package client

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"nereus/shared/verdict"
)

// Program says what to run and within which limits.
type Program struct {
	// Command is run by /bin/bash -c. Args, instead, is run without a shell. With neither, the program exits with 0.
	Command          string            `json:"command"`
	Args             []string          `json:"args,omitempty"`
	Environment      map[string]string `json:"environment,omitempty"`
	WorkingDirectory string            `json:"workingDirectory,omitempty"`
	Privileged       bool              `json:"privilegedExecution,omitempty"`
	// TimeLimit and CPUTimeLimit are seconds; 0 is none.
	TimeLimit    float64 `json:"timeLimit,omitempty"`
	CPUTimeLimit float64 `json:"cpuTimeLimit,omitempty"`
}

// TerminalSize counts characters.
type TerminalSize struct {
	Rows    uint16 `json:"rows"`
	Columns uint16 `json:"columns"`
}

// ExecuteRequest prepares a program, which starts when a client attaches.
type ExecuteRequest struct {
	Program
	// Pipes replaces the terminal of stdin and stdout.
	Pipes        bool         `json:"pipes,omitempty"`
	TerminalSize TerminalSize `json:"terminalSize,omitzero"`
	// Detached starts the program at once, and lets it outlive its clients.
	Detached bool `json:"detached,omitempty"`
	// AwaitClient makes a detached program wait for its first client rather than lose output.
	AwaitClient bool `json:"awaitClient,omitempty"`
	// IdempotencyKey makes a repeated request return the first one's execution.
	IdempotencyKey string `json:"-"`
}

// Command returns the request for a shell command on a terminal, without limits.
func Command(command string) ExecuteRequest {
	return ExecuteRequest{Program: Program{Command: command}}
}

// Prepared answers an ExecuteRequest.
type Prepared struct {
	WebSocketURL string `json:"websocketUrl"`
	// ExecutionID is the URL's parameter executionID. The coordinator repeats it here for a detached execution.
	ExecutionID string `json:"executionId,omitempty"`
}

// Phase is how far an execution has come.
type Phase string

// The phases, in order.
const (
	PhasePrepared Phase = "prepared"
	PhaseRunning  Phase = "running"
	PhaseEnded    Phase = "ended"
)

// Usage is what an execution consumed, descendants included.
type Usage struct {
	WallMs          float64 `json:"wallMs"`
	CPUMs           float64 `json:"cpuMs"`
	PeakMemoryBytes int64   `json:"peakMemoryBytes"`
}

// Offsets counts the bytes of each output stream from the program's start.
type Offsets struct {
	Stdout int64 `json:"stdout"`
	Stderr int64 `json:"stderr"`
}

func (o Offsets) query() url.Values {
	query := url.Values{}
	if o != (Offsets{}) {
		query.Set("stdoutOffset", strconv.FormatInt(o.Stdout, 10))
		query.Set("stderrOffset", strconv.FormatInt(o.Stderr, 10))
	}
	return query
}

// Execution is the record of one command in a runner.
type Execution struct {
	ID       string    `json:"id"`
	RunnerID string    `json:"runnerId"`
	Command  string    `json:"command"` // its first 200 bytes
	Phase    Phase     `json:"phase"`
	Detached bool      `json:"detached,omitempty"`
	Created  time.Time `json:"created,omitzero"`
	Started  time.Time `json:"started,omitzero"`
	Written  Offsets   `json:"written"`
	// Verdict and Usage are set once it has ended.
	Verdict *verdict.Verdict `json:"verdict,omitempty"`
	Usage   *Usage           `json:"usage,omitempty"`
}

// Output is what a detached execution retains from given offsets on.
type Output struct {
	Execution Execution `json:"execution"`
	Stdout    Excerpt   `json:"stdout"`
	Stderr    Excerpt   `json:"stderr"`
}

// Excerpt is a part of an output stream.
type Excerpt struct {
	Content []byte `json:"content"`
	// Lost counts the bytes between the offset asked for and Content, which are no longer retained.
	Lost int64 `json:"lost"`
	// Next is the offset after Content.
	Next int64 `json:"next"`
}

// SignalRequest names a signal, such as "SIGTERM".
type SignalRequest struct {
	Signal string `json:"signal"`
}

func executionPath(runnerID, executionID string) string {
	return runnerPath(runnerID) + "/executions/" + url.PathEscape(executionID)
}

// Execute prepares a program in a runner, or starts it if it is detached. The answer always has the ExecutionID.
func (c *Client) Execute(ctx context.Context, runnerID string, execute ExecuteRequest) (Prepared, error) {
	prepared, err := ask[Prepared](ctx, c, request{
		method: http.MethodPost, path: runnerPath(runnerID) + "/execute", key: execute.IdempotencyKey, json: execute,
	})
	if err != nil {
		return prepared, err
	}
	address, err := url.Parse(prepared.WebSocketURL)
	if err != nil {
		return prepared, fmt.Errorf("read websocketUrl: %w", err)
	}
	prepared.ExecutionID = address.Query().Get("executionID")
	return prepared, nil
}

// Execution returns an execution's record.
func (c *Client) Execution(ctx context.Context, runnerID, executionID string) (Execution, error) {
	return ask[Execution](ctx, c, get(executionPath(runnerID, executionID), nil))
}

// Output reads a detached execution's retained output without waiting for more.
func (c *Client) Output(ctx context.Context, runnerID, executionID string, from Offsets) (Output, error) {
	return ask[Output](ctx, c, get(executionPath(runnerID, executionID)+"/output", from.query()))
}

// Cancel kills a program with all its descendants, and returns its record after their end.
func (c *Client) Cancel(ctx context.Context, runnerID, executionID string) (Execution, error) {
	return ask[Execution](ctx, c, request{method: http.MethodDelete, path: executionPath(runnerID, executionID)})
}

// Signal sends a signal to a program's process group.
func (c *Client) Signal(ctx context.Context, runnerID, executionID, signal string) error {
	path := executionPath(runnerID, executionID) + "/signal"
	return c.do(ctx, request{method: http.MethodPost, path: path, json: SignalRequest{signal}})
}
