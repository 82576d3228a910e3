package api

import (
	"nereus/coordinator/client"
	"nereus/coordinator/internal/grading"
)

// runAnswer writes what a client reads as a client.RunResult.
type runAnswer struct {
	grading.Result
	encoding client.Encoding
	warnings []string
}

func (a runAnswer) write(j *jsonStream) {
	j.member("runnerId").raw(encoded(a.RunnerID))
	j.member("steps").array(func() {
		for _, step := range a.Steps {
			a.writeStep(j, step)
		}
	})
	writeCollectedFiles(j, a.Files)
	if len(a.warnings) > 0 {
		j.member("warnings").array(func() {
			for _, warning := range a.warnings {
				j.raw(encoded(warning))
			}
		})
	}
}

func (a runAnswer) writeStep(j *jsonStream, step grading.StepResult) {
	if len(step) == 0 {
		j.raw(encoded(client.StepResult{Skipped: true}))
		return
	}
	j.object(func() {
		a.writeSide(j, step[0])
		if len(step) == 1 {
			return
		}
		j.member("peer").object(func() { a.writeSide(j, step[1]) })
		switch {
		case step[0].Execution.EndedFirst:
			j.member("endedFirst").raw(encoded(client.SideStep))
		case step[1].Execution.EndedFirst:
			j.member("endedFirst").raw(encoded(client.SidePeer))
		}
	})
}

func (a runAnswer) writeSide(j *jsonStream, side grading.SideResult) {
	a.writeOutput(j.member("stdout"), side.Stdout)
	a.writeOutput(j.member("stderr"), side.Stderr)
	j.flag("stdoutTruncated", side.Stdout.Truncated)
	j.flag("stderrTruncated", side.Stderr.Truncated)
	j.member("verdict").raw(encoded(side.Execution.Verdict))
	if usage := usageOf(side.Execution); usage != nil {
		j.member("usage").raw(encoded(usage))
	}
	if left := side.Execution.LeftProcesses; left != nil {
		j.member("leftProcesses").raw(encoded(left))
	}
	if len(side.Files) > 0 {
		writeCollectedFiles(j, side.Files)
	}
}

func (a runAnswer) writeOutput(j *jsonStream, output *grading.Output) {
	if a.encoding == client.Base64 {
		j.base64(output.Buffer)
	} else {
		j.text(output.Buffer, output.Truncated)
	}
}

func writeCollectedFiles(j *jsonStream, files []grading.CollectedFile) {
	j.member("files").array(func() {
		for _, file := range files {
			writeCollectedFile(j, file)
		}
	})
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
