package api

import (
	"cmp"
	"net/http"

	"nereus/coordinator/client"
	"nereus/coordinator/internal/grading"
)

func (s *Server) run(w *exchange, r *http.Request) error {
	var request runRequest
	if err := w.readBody(maxFilesSize, &request); err != nil {
		return err
	}
	environment, environmentErr := requestedEnvironment(request.Environment)
	plan, err := request.plan()
	if err := cmp.Or(environmentErr, err); err != nil {
		return err
	}
	if err := s.requireBlobs(r.Context(), plan.Files); err != nil {
		return err
	}
	answer := runAnswer{encoding: request.Encoding}
	request = runRequest{} // the plan has its own copy of each stdin
	ctx, cancel := until(r.Context(), s.lifetime.working)
	defer cancel()
	grader := grading.Grader{Coordinator: s.coordinator, Blobs: s.options.Store, Log: s.log, Cleanup: s.lifetime.cleanup}
	if answer.Result, err = grader.RunInFreshRunner(ctx, environment, plan, w.memory); err != nil {
		return s.lifetime.blameShutdown(err)
	}
	return w.streamAnswer(answer.write)
}

// runAnswer writes what a client reads as a client.RunResult.
type runAnswer struct {
	grading.Result
	encoding client.Encoding
}

func (a runAnswer) write(j *jsonStream) {
	j.member("runnerId").raw(encoded(a.RunnerID))
	j.member("steps").array(func() {
		for _, step := range a.Steps {
			a.writeStep(j, step)
		}
	})
	j.member("files").array(func() {
		for _, file := range a.Files {
			writeCollectedFile(j, file)
		}
	})
}

func (a runAnswer) writeStep(j *jsonStream, step grading.StepResult) {
	if step.Skipped {
		j.raw(encoded(client.StepResult{Skipped: true}))
		return
	}
	j.object(func() {
		a.writeOutput(j.member("stdout"), step.Stdout)
		a.writeOutput(j.member("stderr"), step.Stderr)
		j.flag("stdoutTruncated", step.Stdout.Truncated)
		j.flag("stderrTruncated", step.Stderr.Truncated)
		j.member("verdict").raw(encoded(step.Execution.Verdict))
		if usage := usageOf(step.Execution); usage != nil {
			j.member("usage").raw(encoded(usage))
		}
	})
}

func (a runAnswer) writeOutput(j *jsonStream, output *grading.Output) {
	if a.encoding == client.Base64 {
		j.base64(output.Buffer)
	} else {
		j.text(output.Buffer, output.Truncated)
	}
}

func writeCollectedFile(j *jsonStream, file grading.CollectedFile) {
	if file.Err != nil {
		j.raw(encoded(client.CollectedFile{Path: file.Path, Error: file.Err.Error()}))
		return
	}
	j.object(func() {
		j.member("path").raw(encoded(file.Path))
		j.member("content").base64(file.Content.Buffer)
		j.flag("truncated", file.Content.Truncated)
	})
}
