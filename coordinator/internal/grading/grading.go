// Package grading carries out a run: it copies files into a runner, runs steps there and collects files.
package grading

import (
	"context"
	"errors"
	"fmt"
	"io"

	"nereus/coordinator/client"
	"nereus/coordinator/internal/execution"
	"nereus/shared/link"
	"nereus/shared/verdict"
	"nereus/shared/wire"
)

// Result has one entry for each step and each collected path of its Plan.
type Result struct {
	RunnerID string
	Steps    []StepResult
	Files    []CollectedFile
}

// StepResult has one entry for each side of its Step, or none if that was skipped.
type StepResult []SideResult

// SideResult is what one program did.
type SideResult struct {
	Stdout, Stderr *Output
	Execution      link.Execution
	Files          []CollectedFile
}

// CollectedFile has either its content, or the reason why it could not be read.
type CollectedFile struct {
	Path    string
	Content *Output
	Err     error
}

// CopyError says that some of a plan's files could not be made.
type CopyError struct{ cause string }

func (e CopyError) Error() string { return "files: " + e.cause }

// run is a plan under way.
type run struct {
	plan    Plan
	runner  execution.Runner
	outputs *outputs
	// cleanup returns a context for what must also happen when the run's has ended.
	cleanup func() (context.Context, context.CancelFunc)

	// lastReaders is the plan's. kept has the executions whose stdout the node keeps, by the index of the last step that needs it.
	lastReaders map[int]int
	kept        map[int][]string
}

func (r *run) carryOut(ctx context.Context) (result Result, err error) {
	r.lastReaders, r.kept = r.plan.lastReaders(), map[int][]string{}
	r.runner.Outputs = make([]string, len(r.plan.Steps))
	defer r.dropAllStdout()

	result.RunnerID = r.runner.ID
	if err := copyFiles(ctx, r.runner, r.plan.Files); err != nil {
		return Result{}, err
	}
	result.Steps = make([]StepResult, len(r.plan.Steps))
	for i, step := range r.plan.Steps {
		if result.Steps[i], err = r.runStep(ctx, i); err != nil {
			return Result{}, err
		}
		r.dropStdout(ctx, i)
		if endsTheRun(step, result.Steps[i]) {
			break
		}
	}
	result.Files, err = r.collect(ctx, r.runner, r.plan.Collect)
	return result, err
}

func endsTheRun(step Step, result StepResult) bool {
	for i, side := range result {
		ending := side.Execution.Verdict
		succeeded := ending.Reason == verdict.Exited && ending.ExitCode != nil && *ending.ExitCode == 0
		if ending.Reason == verdict.RunnerEnded || step[i].Required && !succeeded {
			return true
		}
	}
	return false
}

// keepStdout reports whether a later step needs the stdout of the step with that index, and if so notes its execution.
func (r *run) keepStdout(index int, executionID string) bool {
	reader, needed := r.lastReaders[index]
	if needed {
		r.runner.Outputs[index], r.kept[reader] = executionID, append(r.kept[reader], executionID)
	}
	return needed
}

// dropStdout frees what no step after that one needs, since a runner may keep only so much. If it fails, the runner's end frees it.
func (r *run) dropStdout(ctx context.Context, lastReader int) {
	if ids := r.kept[lastReader]; len(ids) > 0 && r.runner.DropStdout(ctx, ids) == nil {
		delete(r.kept, lastReader)
	}
}

// dropAllStdout frees what was kept for steps that did not run.
func (r *run) dropAllStdout() {
	ctx, cancel := r.cleanup()
	defer cancel()
	for lastReader := range r.kept {
		r.dropStdout(ctx, lastReader)
	}
}

func copyFiles(ctx context.Context, into execution.Runner, files []client.File) error {
	if len(files) == 0 {
		return nil
	}
	updated, err := into.Update(ctx, client.FileUpdate{Copy: files})
	if err == nil && updated.Failed > 0 {
		return CopyError{execution.DescribeFailures(updated)}
	}
	return err
}

// collect also returns what it has read before an error.
func (r *run) collect(ctx context.Context, from execution.Runner, paths []string) (files []CollectedFile, _ error) {
	for _, path := range paths {
		content := r.outputs.addAnswer(MaxOutput)
		err := from.Download(ctx, wire.Download{Path: path}, func(int64) io.Writer { return untilTruncated{content} })
		switch {
		case err == nil || errors.Is(err, errTruncated):
			files = append(files, CollectedFile{Path: path, Content: content})
			r.outputs.fit()
		case execution.RunnerVerdict(err) != nil || wire.CodeOf(err) == wire.BadPath:
			content.Truncate(0)
			files = append(files, CollectedFile{Path: path, Err: err})
		default:
			content.Truncate(0)
			return files, fmt.Errorf("collect %.100q: %w", path, err)
		}
	}
	return files, nil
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
