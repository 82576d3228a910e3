// Package grading carries out a run: it copies files into a runner, runs steps there and collects files.
package grading

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/google/uuid"

	"nereus/coordinator/client"
	"nereus/coordinator/internal/budget"
	"nereus/coordinator/internal/execution"
	"nereus/shared/link"
	"nereus/shared/verdict"
	"nereus/shared/wire"
)

// Plan is a run whose request has been checked.
type Plan struct {
	Files   []client.File
	Steps   []Step
	Collect []string
	// OutputLimit is how many bytes are kept of each stream of each step.
	OutputLimit int
	// Wait is that of the claim for its runner.
	Wait *time.Duration
}

// Step is one program of a run.
type Step struct {
	Spec  wire.Spec
	Stdin []byte
	// Required skips the later steps unless this one exits with 0.
	Required bool
}

// Result has one entry for each step and each collected path of its Plan.
type Result struct {
	RunnerID string
	Steps    []StepResult
	Files    []CollectedFile
}

// StepResult is what a step did. A skipped step has nothing else.
type StepResult struct {
	Skipped        bool
	Stdout, Stderr *Output
	Execution      link.Execution
}

// CollectedFile has either its content, or the reason why it could not be read.
type CollectedFile struct {
	Path    string
	Content *Output
	Err     error
}

// CopyError says that some of a plan's files could not be made.
type CopyError struct{ Updated wire.Updated }

func (e CopyError) Error() string { return "files: " + execution.DescribeFailures(e.Updated) }

// run is a plan under way.
type run struct {
	plan    Plan
	runner  execution.Runner
	outputs *outputs
}

// Run carries out a plan in a claimed runner. The result's outputs are held on the account.
func Run(ctx context.Context, runner execution.Runner, plan Plan, memory *budget.Account) (Result, error) {
	r := run{plan, runner, newOutputs(memory, MaxOutput)}
	if err := r.copyFiles(ctx); err != nil {
		return Result{}, err
	}
	steps, err := r.runSteps(ctx)
	if err != nil {
		return Result{}, err
	}
	files := make([]CollectedFile, len(plan.Collect))
	for i, path := range plan.Collect {
		if files[i], err = r.collect(ctx, path); err != nil {
			return Result{}, err
		}
	}
	return Result{runner.ID, steps, files}, nil
}

func (r run) copyFiles(ctx context.Context) error {
	if len(r.plan.Files) == 0 {
		return nil
	}
	updated, err := r.runner.Update(ctx, client.FileUpdate{Copy: r.plan.Files})
	if err == nil && updated.Failed > 0 {
		return CopyError{updated}
	}
	return err
}

func (r run) runSteps(ctx context.Context) (results []StepResult, err error) {
	skip := false
	for _, step := range r.plan.Steps {
		result := StepResult{Skipped: true}
		if !skip {
			if result, err = r.runStep(ctx, step); err != nil {
				return nil, err
			}
			ending := result.Execution.Verdict
			skip = ending.Reason == verdict.RunnerEnded || step.Required && !succeeded(*ending)
		}
		results = append(results, result)
	}
	return results, nil
}

func succeeded(v verdict.Verdict) bool {
	return v.Reason == verdict.Exited && v.ExitCode != nil && *v.ExitCode == 0
}

func (r run) runStep(ctx context.Context, step Step) (StepResult, error) {
	stdout, stderr := r.outputs.addAnswer(r.plan.OutputLimit), r.outputs.addStderr(r.plan.OutputLimit)
	// One byte more than is kept shows whether a stream was cut.
	step.Spec.OutputLimit = wire.OutputSizes{Stdout: int64(stdout.limit) + 1, Stderr: int64(stderr.limit) + 1}
	record, err := r.execute(ctx, step, func(piece execution.Output) error {
		if piece.Stream == wire.Stderr {
			return stderr.keep(piece.Data)
		}
		return stdout.keep(piece.Data)
	})
	r.outputs.fit()
	return StepResult{Stdout: stdout, Stderr: stderr, Execution: record}, err
}

func (r run) execute(ctx context.Context, step Step, sink execution.Sink) (link.Execution, error) {
	program, err := r.runner.Start(ctx, wire.Prepare{ID: uuid.NewString(), Spec: step.Spec})
	if ending := execution.RunnerVerdict(err); ending != nil {
		return link.Execution{}.AfterRunner(ending), nil
	}
	if err != nil {
		return link.Execution{}, err
	}
	defer program.Close(ctx) // the runner's release ends what a failed cancel leaves
	var feeder sync.WaitGroup
	defer feeder.Wait()
	feeder.Go(func() {
		program.Write(step.Stdin)
		program.CloseInput()
	})
	return program.Follow(ctx, sink)
}

func (r run) collect(ctx context.Context, path string) (CollectedFile, error) {
	content := r.outputs.addAnswer(MaxOutput)
	err := r.runner.Download(ctx, wire.Download{Path: path}, func(int64) io.Writer { return untilTruncated{content} })
	if execution.RunnerVerdict(err) != nil || wire.CodeOf(err) == wire.BadPath {
		content.Truncate(0)
		return CollectedFile{Path: path, Err: err}, nil
	}
	if errors.Is(err, errTruncated) {
		err = nil
	}
	r.outputs.fit()
	return CollectedFile{Path: path, Content: content}, err
}

var errTruncated = errors.New("the rest of the file is not kept")

// untilTruncated fails once its output is full, which stops a download.
type untilTruncated struct{ output *Output }

func (w untilTruncated) Write(data []byte) (int, error) {
	if err := w.output.keep(data); err != nil {
		return 0, err
	}
	if w.output.Truncated {
		return 0, errTruncated
	}
	return len(data), nil
}
