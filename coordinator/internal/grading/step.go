package grading

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/google/uuid"

	"nereus/coordinator/internal/execution"
	"nereus/shared/link"
	"nereus/shared/verdict"
	"nereus/shared/wire"
)

func (r *run) runStep(ctx context.Context, index int) (StepResult, error) {
	step := r.plan.Steps[index]
	result := make(StepResult, len(step))
	for i := range result {
		result[i].Stdout, result[i].Stderr = r.outputs.addAnswer(r.plan.OutputLimit), r.outputs.addStderr(r.plan.OutputLimit)
	}
	var err error
	if step.Isolated() {
		err = r.runIsolated(ctx, index, result)
	} else {
		err = r.runShared(ctx, index, &result[0])
	}
	if record, judged := recordOf(err); judged {
		r.runner.Outputs[index] = "" // which makes an empty file
		for i := range result {
			result[i].forget()
			result[i].Execution = record
			for _, path := range step[i].Collect {
				result[i].Files = append(result[i].Files, CollectedFile{Path: path, Err: fmt.Errorf("the step ended as %s", record.Verdict.Reason)})
			}
		}
		return result, nil
	}
	// Only the driver knows how much the runner's own processes leave, so limits may still turn out too large.
	if wire.CodeOf(err) == wire.TooLarge && step.Isolated() {
		return nil, step.misfit(err)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", step[0].Field, err)
	}
	return result, nil
}

// recordOf turns an error into a step's verdict, if it is no reason to withhold the results of the other steps. That holds
// for files that cannot be made, since an earlier program may have taken their path or filled the disk.
func recordOf(err error) (_ link.Execution, judged bool) {
	if ending := execution.RunnerVerdict(err); ending != nil {
		return link.Execution{}.AfterRunner(ending), true
	}
	if _, unmade := errors.AsType[CopyError](err); !unmade {
		return link.Execution{}, false
	}
	ending := verdict.New(verdict.StartFailed, verdict.FromCoordinator, time.Now(), "some of the step's files could not be made")
	ending.Cause = err.Error()
	return link.Execution{Verdict: &ending}, true
}

func (s Side) copyFiles(ctx context.Context, into execution.Runner) error {
	err := copyFiles(ctx, into, s.Files)
	if wire.CodeOf(err) == wire.TooLarge {
		err = CopyError{err.Error()}
	}
	if _, unmade := errors.AsType[CopyError](err); unmade {
		return fmt.Errorf("%s.%w", s.Field, err)
	}
	return err
}

func (r *run) runShared(ctx context.Context, index int, result *SideResult) (err error) {
	side := r.plan.Steps[index][0]
	if err := side.copyFiles(ctx, r.runner); err != nil {
		return err
	}
	prepare := wire.Prepare{ID: uuid.NewString(), Spec: side.Spec}
	prepare.Spec.OutputLimit = result.outputLimit()
	program, err := r.runner.Start(ctx, prepare, r.keepStdout(index, prepare.ID))
	if err == nil {
		result.Execution, err = follow(ctx, program, side.Stdin, result.keep)
	}
	if err != nil {
		if ctx.Err() != nil {
			r.cancel(prepare.ID)
		}
		return err
	}
	r.outputs.fit()
	result.Files, err = r.collect(ctx, r.runner, side.Collect)
	return err
}

func follow(ctx context.Context, program *execution.Attachment, stdin []byte, sink execution.Sink) (link.Execution, error) {
	defer program.Close(ctx)
	var feeder sync.WaitGroup
	defer feeder.Wait()
	feeder.Go(func() {
		program.Write(stdin)
		program.CloseInput()
	})
	return program.Follow(ctx, sink)
}

// cancel ends a program whose client has gone. If that fails, its time limit does.
func (r *run) cancel(executionID string) {
	ctx, cancel := r.cleanup()
	defer cancel()
	_, _ = r.runner.Control(ctx, wire.Control{ID: executionID, Cancel: true})
}

func (r *run) runIsolated(ctx context.Context, index int, result StepResult) error {
	step := r.plan.Steps[index]
	wanted := step.sandboxes()
	_, wanted[0].KeepStdout = r.lastReaders[index]
	return r.runner.Isolate(ctx, wanted, func(sandboxes execution.Sandboxes) error {
		r.keepStdout(index, sandboxes.Files(0).Step)
		programs := make([]execution.Program, len(step))
		for i, side := range step {
			result[i].forget() // this may be a second try
			if err := side.copyFiles(ctx, sandboxes.Files(i)); err != nil {
				return err
			}
			side.Spec.OutputLimit = result[i].outputLimit()
			programs[i] = execution.Program{Spec: side.Spec, Stdin: side.Stdin, Sink: result[i].keep}
		}
		records, err := sandboxes.Run(programs)
		r.outputs.fit()
		for i := 0; err == nil && i < len(step); i++ {
			result[i].Execution = records[i]
			result[i].Files, err = r.collect(ctx, sandboxes.Files(i), step[i].Collect)
		}
		return err
	})
}

// outputLimit asks for one byte more than is kept, which shows whether a stream was cut.
func (s *SideResult) outputLimit() wire.OutputSizes {
	return wire.OutputSizes{Stdout: int64(s.Stdout.limit) + 1, Stderr: int64(s.Stderr.limit) + 1}
}

func (s *SideResult) keep(piece execution.Output) error {
	if piece.Stream == wire.Stderr {
		return s.Stderr.keep(piece.Data)
	}
	return s.Stdout.keep(piece.Data)
}

// forget frees the output and the files of a try that has failed.
func (s *SideResult) forget() {
	s.Stdout.empty()
	s.Stderr.empty()
	for _, file := range s.Files {
		if file.Content != nil {
			file.Content.empty()
		}
	}
	s.Files = nil
}
