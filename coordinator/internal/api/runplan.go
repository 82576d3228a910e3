package api

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"time"

	"nereus/coordinator/client"
	"nereus/shared/wire"
)

// runPlan is a checked client.RunRequest.
type runPlan struct {
	files       []client.File
	steps       []step
	collect     []string
	encoding    client.Encoding
	outputLimit int
	longestStep time.Duration
}

type step struct {
	spec     wire.Spec
	stdin    []byte
	required bool
}

func planRun(request client.RunRequest) (runPlan, error) {
	plan := runPlan{
		files: request.Files, collect: request.Collect,
		encoding: cmp.Or(request.Encoding, client.Text), outputLimit: cmp.Or(request.OutputLimit, defaultOutputLimit),
	}
	if plan.encoding != client.Text && plan.encoding != client.Base64 {
		return plan, badRequest("encoding: want text or base64, got %.40q", plan.encoding)
	}
	if len(request.Steps) == 0 {
		return plan, badRequest("steps: at least one is required")
	}
	if err := cmp.Or(
		checkCount("steps", len(request.Steps), maxSteps), checkFiles("files", plan.files), checkPaths("collect", plan.collect),
		checkRange("outputLimit", plan.outputLimit, 0, maxRunOutput),
	); err != nil {
		return plan, err
	}
	for i, requested := range request.Steps {
		step, err := planStep(fmt.Sprintf("steps[%d].", i), requested, plan.encoding)
		if err != nil {
			return plan, err
		}
		plan.steps, plan.longestStep = append(plan.steps, step), max(plan.longestStep, step.spec.TimeLimit)
	}
	return plan, nil
}

func planStep(prefix string, requested client.Step, encoding client.Encoding) (step, error) {
	spec, err := specOf(prefix, requested.Program)
	if err != nil {
		return step{}, err
	}
	if spec.TimeLimit > maxStepTime {
		return step{}, badRequest("%stimeLimit: %v is over a step's limit of %v seconds", prefix, requested.TimeLimit, maxStepTime.Seconds())
	}
	spec.Pipes, spec.TimeLimit = true, cmp.Or(spec.TimeLimit, defaultStepTime)
	stdin := []byte(requested.Stdin)
	if encoding == client.Base64 {
		if stdin, err = base64.StdEncoding.DecodeString(requested.Stdin); err != nil {
			return step{}, badRequest("%sstdin: %v", prefix, err)
		}
	}
	return step{spec, stdin, requested.Required}, nil
}
