package api

import (
	"cmp"
	"encoding/base64"
	"fmt"

	"nereus/coordinator/client"
	"nereus/coordinator/internal/grading"
)

// runRequest tells a missing environment from environment 0.
type runRequest struct {
	client.RunRequest
	Environment *int          `json:"executionEnvironmentId"`
	Steps       []stepRequest `json:"steps"`
}

// stepRequest tells a missing command from an empty one.
type stepRequest struct {
	client.Step
	Command optional[string] `json:"command"`
}

func (r runRequest) plan() (grading.Plan, error) {
	plan := grading.Plan{Files: r.Files, Collect: r.Collect, OutputLimit: cmp.Or(r.OutputLimit, defaultOutputLimit)}
	if encoding := cmp.Or(r.Encoding, client.Text); encoding != client.Text && encoding != client.Base64 {
		return plan, badRequest("encoding: want text or base64, got %.40q", encoding)
	}
	if len(r.Steps) == 0 {
		return plan, badRequest("steps: at least one is required")
	}
	var err error
	plan.Wait, err = waitOf(r.Wait)
	err = cmp.Or(
		err, checkFiles("files", plan.Files), checkPaths("collect", plan.Collect), checkRange("outputLimit", plan.OutputLimit, 0, grading.MaxOutput),
	)
	plan.Steps = make([]grading.Step, len(r.Steps))
	for i := 0; err == nil && i < len(r.Steps); i++ {
		plan.Steps[i], err = r.Steps[i].step(fmt.Sprintf("steps[%d].", i), r.Encoding)
	}
	return plan, err
}

// step checks a step, whose fields' names follow prefix.
func (r stepRequest) step(prefix string, encoding client.Encoding) (step grading.Step, err error) {
	if step.Spec, err = specOf(prefix, r.Command, r.Program); err != nil {
		return step, err
	}
	if step.Spec.TimeLimit > maxStepTime {
		return step, badRequest("%stimeLimit: %v is over a step's limit of %v seconds", prefix, r.TimeLimit, maxStepTime.Seconds())
	}
	step.Spec.Pipes, step.Spec.TimeLimit, step.Required = true, cmp.Or(step.Spec.TimeLimit, defaultStepTime), r.Required
	if encoding != client.Base64 {
		step.Stdin = []byte(r.Stdin)
	} else if step.Stdin, err = base64.StdEncoding.DecodeString(r.Stdin); err != nil {
		return step, badRequest("%sstdin: %v", prefix, err)
	}
	return step, nil
}
