package api

import (
	"context"
	"encoding/base64"
	"errors"
	"io"
	"sync"

	"github.com/google/uuid"

	"nereus/coordinator/client"
	"nereus/coordinator/internal/execution"
	"nereus/shared/link"
	"nereus/shared/verdict"
	"nereus/shared/wire"
)

// grading is a run in its runner.
type grading struct {
	runPlan
	runner execution.Runner
	// budget is how many more bytes the answer may hold.
	budget int
}

func grade(ctx context.Context, runner execution.Runner, plan runPlan) (client.RunResult, error) {
	g := &grading{plan, runner, maxRunOutput}
	result := client.RunResult{RunnerID: runner.ID, Files: []client.CollectedFile{}}
	if err := g.copyFiles(ctx); err != nil {
		return result, err
	}
	skip := false
	for _, step := range plan.steps {
		outcome := client.StepResult{Skipped: true}
		if !skip {
			var err error
			if outcome, err = g.runStep(ctx, step); err != nil {
				return result, err
			}
			skip = outcome.Verdict.Reason == verdict.RunnerEnded || step.required && !succeeded(*outcome.Verdict)
		}
		result.Steps = append(result.Steps, outcome)
	}
	for _, path := range plan.collect {
		file, err := g.collectFile(ctx, path)
		if err != nil {
			return result, err
		}
		result.Files = append(result.Files, file)
	}
	return result, nil
}

func succeeded(v verdict.Verdict) bool {
	return v.Reason == verdict.Exited && v.ExitCode != nil && *v.ExitCode == 0
}

func (g *grading) copyFiles(ctx context.Context) error {
	if len(g.files) == 0 {
		return nil
	}
	updated, err := g.runner.Update(ctx, client.FileUpdate{Copy: g.files})
	if err == nil && updated.Failed > 0 {
		return badRequest("files: %s", describeFailures(updated))
	}
	return err
}

func (g *grading) runStep(ctx context.Context, step step) (client.StepResult, error) {
	stdout, stderr := g.capture(g.outputLimit), g.capture(g.outputLimit)
	record, err := g.follow(ctx, step, func(piece execution.Output) error {
		if piece.Stream == wire.Stderr {
			stderr.keep(piece.Data)
		} else {
			stdout.keep(piece.Data)
		}
		return nil
	})
	return client.StepResult{
		Stdout: stdout.encode(g.encoding), StdoutTruncated: stdout.truncated,
		Stderr: stderr.encode(g.encoding), StderrTruncated: stderr.truncated,
		Verdict: record.Verdict, Usage: usageOf(record),
	}, err
}

func (g *grading) follow(ctx context.Context, step step, sink execution.Sink) (link.Execution, error) {
	program, err := g.runner.Start(ctx, wire.Prepare{ID: uuid.NewString(), Spec: step.spec})
	if ending, ended := execution.CutOff(err); ended {
		return link.Execution{Verdict: &ending}, nil
	}
	if err != nil {
		return link.Execution{}, err
	}
	defer program.Close(ctx) // the runner's release ends what a failed cancel leaves
	var feeder sync.WaitGroup
	defer feeder.Wait()
	feeder.Go(func() {
		program.Write(step.stdin)
		program.CloseInput()
	})
	return program.Follow(ctx, sink)
}

func (g *grading) collectFile(ctx context.Context, path string) (client.CollectedFile, error) {
	content := g.capture(g.budget)
	err := g.runner.Download(ctx, wire.Download{Path: path}, func(int64) io.Writer { return content })
	if _, ended := execution.CutOff(err); ended || wire.CodeOf(err) == wire.BadPath {
		return client.CollectedFile{Path: path, Error: err.Error()}, nil
	}
	if errors.Is(err, errFull) {
		err = nil
	}
	return client.CollectedFile{Path: path, Content: content.kept, Truncated: content.truncated}, err
}

var errFull = errors.New("the answer is full")

// capture keeps the start of a stream, within its own limit and the run's budget.
type capture struct {
	kept      []byte
	limit     int
	budget    *int
	truncated bool
}

func (g *grading) capture(limit int) *capture {
	return &capture{kept: []byte{}, limit: limit, budget: &g.budget}
}

func (c *capture) keep(data []byte) int {
	n := min(len(data), c.limit-len(c.kept), *c.budget)
	c.kept, c.truncated = append(c.kept, data[:n]...), c.truncated || n < len(data)
	*c.budget -= n
	return n
}

// Write fails once the capture is full, which stops a download.
func (c *capture) Write(data []byte) (int, error) {
	if n := c.keep(data); c.truncated {
		return n, errFull
	}
	return len(data), nil
}

func (c *capture) encode(encoding client.Encoding) string {
	switch {
	case encoding == client.Base64:
		return base64.StdEncoding.EncodeToString(c.kept)
	case c.truncated:
		return string(wholeCharacters(c.kept))
	default:
		return string(c.kept)
	}
}
