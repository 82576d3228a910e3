package client

import (
	"context"
	"net/http"

	"nereus/shared/verdict"
)

// Encoding says how the streams of a run's steps are written in JSON.
type Encoding string

// The encodings.
const (
	Text   Encoding = "text" // the default; bytes that are not UTF-8 become U+FFFD
	Base64 Encoding = "base64"
)

// RunRequest is a whole grading: a fresh runner, its files, and steps that run in order on pipes.
type RunRequest struct {
	EnvironmentID int    `json:"executionEnvironmentId"`
	Files         []File `json:"files,omitempty"`
	Steps         []Step `json:"steps"`
	// Collect names the files to return after the last step.
	Collect []string `json:"collect,omitempty"`
	// Encoding applies to each step's stdin, stdout and stderr.
	Encoding Encoding `json:"encoding,omitempty"`
	// OutputLimit is how many bytes of each stream of each step are kept; 0 is the default.
	OutputLimit int `json:"outputLimit,omitempty"`
	// Wait and SnapshotID are as in a ClaimRequest.
	Wait       *float64 `json:"wait,omitempty"`
	SnapshotID string   `json:"snapshotId,omitempty"`
}

// StepsRequest is a run in a runner that the client has claimed. Its fields are those of a RunRequest.
type StepsRequest struct {
	Files       []File   `json:"files,omitempty"`
	Steps       []Step   `json:"steps"`
	Collect     []string `json:"collect,omitempty"`
	Encoding    Encoding `json:"encoding,omitempty"`
	OutputLimit int      `json:"outputLimit,omitempty"`
}

// Isolation gives a step a sandbox of its own, and says which files that begins with. All that the step writes, and every
// process of it, is gone at its end. A step without it shares the runner.
type Isolation string

// The isolations.
const (
	Fork  Isolation = "fork"  // the runner's files, as they are then
	Fresh Isolation = "fresh" // the bare image's
)

// Step is one program of a run.
type Step struct {
	Program
	Stdin string `json:"stdin,omitempty"`
	// StdinFile names a file that is the program's stdin, in the place of Stdin.
	StdinFile string `json:"stdinFile,omitempty"`
	// Required skips the later steps unless this one exits with 0.
	Required bool `json:"required,omitempty"`
	// Files are copied before the program starts, and Collect is read after its end, both in the step's sandbox if it has one.
	Files   []File   `json:"files,omitempty"`
	Collect []string `json:"collect,omitempty"`

	Isolation Isolation `json:"isolation,omitempty"`
	StepLimits
	// Peer runs at the same time as an isolated step, and each reads what the other prints. It is Fresh unless it says otherwise.
	Peer *Step `json:"peer,omitempty"`
}

// StepLimits bound an isolated step. One that is 0 is an equal share of what the step and its peer leave of the runner's.
type StepLimits struct {
	MemoryLimit  int `json:"memoryLimit,omitempty"`  // MB
	StackLimit   int `json:"stackLimit,omitempty"`   // MB; 0 is the runner's
	ProcessLimit int `json:"processLimit,omitempty"` // with threads
	// WriteLimit counts the bytes of its output and files.
	WriteLimit int64 `json:"writeLimit,omitempty"`
}

// RunResult answers a RunRequest or a StepsRequest.
type RunResult struct {
	RunnerID string          `json:"runnerId"`
	Steps    []StepResult    `json:"steps"`
	Files    []CollectedFile `json:"files"`
	// Warnings name the request's unknown fields, which had no effect.
	Warnings []string `json:"warnings,omitempty"`
}

// StepResult is what one step did. A skipped step has neither verdict nor usage.
type StepResult struct {
	Skipped         bool             `json:"skipped,omitempty"`
	Stdout          string           `json:"stdout"`
	Stderr          string           `json:"stderr"`
	StdoutTruncated bool             `json:"stdoutTruncated,omitempty"`
	StderrTruncated bool             `json:"stderrTruncated,omitempty"`
	Verdict         *verdict.Verdict `json:"verdict,omitempty"`
	Usage           *Usage           `json:"usage,omitempty"`
	// LeftProcesses says that descendants of a step that is not isolated have lived on.
	LeftProcesses bool `json:"leftProcesses,omitempty"`
	// Files is nil unless the step collects some. It is a pointer so that results can be compared with ==.
	Files *[]CollectedFile `json:"files,omitempty"`
	// Peer and EndedFirst are set for a step with a peer.
	Peer       *StepResult `json:"peer,omitempty"`
	EndedFirst Side        `json:"endedFirst,omitempty"`
}

// Side tells a step from its peer.
type Side string

// The sides.
const (
	SideStep Side = "step"
	SidePeer Side = "peer"
)

// CollectedFile is a file that a run was asked for, or the reason why it could not be read.
type CollectedFile struct {
	Path      string `json:"path"`
	Content   []byte `json:"content,omitzero"`
	Truncated bool   `json:"truncated,omitempty"`
	Error     string `json:"error,omitempty"`
}

// Run claims a runner, runs the steps in it and releases it.
func (c *Client) Run(ctx context.Context, run RunRequest) (RunResult, error) {
	return ask[RunResult](ctx, c, request{method: http.MethodPost, path: "/run", json: run})
}

// RunSteps runs the steps in a claimed runner, which stays claimed.
func (c *Client) RunSteps(ctx context.Context, runnerID string, run StepsRequest) (RunResult, error) {
	return ask[RunResult](ctx, c, request{method: http.MethodPost, path: runnerPath(runnerID) + "/run", json: run})
}
