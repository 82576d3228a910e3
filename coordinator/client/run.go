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
	// Wait is as in a ClaimRequest.
	Wait *float64 `json:"wait,omitempty"`
}

// Step is one program of a run.
type Step struct {
	Program
	Stdin string `json:"stdin,omitempty"`
	// Required skips the later steps unless this one exits with 0.
	Required bool `json:"required,omitempty"`
}

// RunResult answers a RunRequest.
type RunResult struct {
	RunnerID string          `json:"runnerId"`
	Steps    []StepResult    `json:"steps"`
	Files    []CollectedFile `json:"files"`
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
}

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
