package api

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"math"
	"net/http"
	"time"

	"nereus/coordinator/client"
	"nereus/coordinator/internal/grading"
	"nereus/shared/link"
	"nereus/shared/wire"
)

// runRequest tells a missing environment from environment 0.
type runRequest struct {
	stepsRequest
	Environment *int     `json:"executionEnvironmentId"`
	Wait        *float64 `json:"wait"`
	SnapshotID  *string  `json:"snapshotId"`
}

type stepsRequest struct {
	client.StepsRequest
	Steps []stepRequest `json:"steps"`
}

type stepRequest struct {
	sideRequest
	Peer *sideRequest `json:"peer"`
}

// sideRequest is a step or a peer. It tells a missing command from an empty one.
type sideRequest struct {
	client.Step
	Command optional[string] `json:"command"`
	// Peer only shows that a peer has one. Decoding those to any depth would cost many times their text.
	Peer *struct{} `json:"peer"`
}

func (r stepsRequest) plan() (grading.Plan, error) {
	plan := grading.Plan{Files: r.Files, Collect: r.Collect, OutputLimit: cmp.Or(r.OutputLimit, defaultOutputLimit)}
	if encoding := cmp.Or(r.Encoding, client.Text); encoding != client.Text && encoding != client.Base64 {
		return plan, badRequest("encoding: want text or base64, got %.40q", encoding)
	}
	if len(r.Steps) == 0 {
		return plan, badRequest("steps: at least one is required")
	}
	err := cmp.Or(
		checkFilesOfRun("files", plan.Files, 0), checkPaths("collect", plan.Collect), checkRange("outputLimit", plan.OutputLimit, 0, grading.MaxOutput),
	)
	plan.Steps = make([]grading.Step, len(r.Steps))
	collected := len(plan.Collect)
	for i := 0; err == nil && i < len(r.Steps); i++ {
		plan.Steps[i], err = r.Steps[i].step(i, r.Encoding)
		for _, side := range plan.Steps[i] {
			collected += len(side.Collect)
		}
	}
	if err == nil && collected > maxFiles {
		err = refuse(http.StatusRequestEntityTooLarge, "collect: %d entries of the run and its steps are over the limit of %d", collected, maxFiles)
	}
	return plan, err
}

// checkFilesOfRun checks files that are copied when so many steps have run.
func checkFilesOfRun(field string, files []client.File, earlierSteps int) error {
	for i, file := range files {
		if index := file.StdoutOf; index != nil && (*index < 0 || *index >= earlierSteps) {
			return badRequest("%s[%d].stdoutOf: %d is not the index of an earlier step, of which there are %d", field, i, *index, earlierSteps)
		}
	}
	return checkFiles(field, files)
}

func (r stepRequest) step(index int, encoding client.Encoding) (grading.Step, error) {
	field := fmt.Sprintf("steps[%d]", index)
	own, err := r.side(field, index, encoding)
	own.Spec.TimeLimit = cmp.Or(own.Spec.TimeLimit, defaultStepTime)
	if err != nil || r.Peer == nil {
		return grading.Step{own}, err
	}
	switch {
	case r.Isolation == "":
		return nil, badRequest("%s.isolation: is required for a step with a peer", field)
	case r.Peer.Peer != nil:
		return nil, badRequest("%s.peer.peer: a peer has none of its own", field)
	}
	r.Peer.Isolation = cmp.Or(r.Peer.Isolation, client.Fresh)
	peer, err := r.Peer.side(field+".peer", index, encoding)
	peer.Spec.TimeLimit = cmp.Or(peer.Spec.TimeLimit, own.Spec.TimeLimit+defaultStepTime) // so that it outlasts a step that stalls
	return grading.Step{own, peer}, cmp.Or(err, checkStdinIsFree(own), checkStdinIsFree(peer))
}

func checkStdinIsFree(side grading.Side) error {
	const taken = "%s.%s: a step and its peer read each other's stdout"
	switch {
	case len(side.Stdin) > 0:
		return badRequest(taken, side.Field, "stdin")
	case side.Spec.StdinFile != "":
		return badRequest(taken, side.Field, "stdinFile")
	default:
		return nil
	}
}

func (r sideRequest) side(field string, index int, encoding client.Encoding) (side grading.Side, err error) {
	prefix := field + "."
	side = grading.Side{Field: field, Files: r.Files, Collect: r.Collect, Required: r.Required}
	if side.Spec, err = specOf(prefix, r.Command, r.Program); err != nil {
		return side, err
	}
	side.Spec.Pipes, side.Spec.StdinFile = true, r.StdinFile
	var stdinErr, sandboxErr error
	side.Stdin, stdinErr = r.stdin(prefix, encoding)
	side.Sandbox, sandboxErr = r.sandbox(prefix)
	return side, cmp.Or(
		checkStepTime(prefix, side.Spec.TimeLimit), stdinErr, sandboxErr,
		checkFilesOfRun(prefix+"files", r.Files, index), checkPaths(prefix+"collect", r.Collect),
	)
}

func checkStepTime(prefix string, limit time.Duration) error {
	if limit > maxStepTime {
		return badRequest("%stimeLimit: %v is over a step's limit of %v seconds", prefix, limit.Seconds(), maxStepTime.Seconds())
	}
	return nil
}

func (r sideRequest) stdin(prefix string, encoding client.Encoding) ([]byte, error) {
	switch {
	case r.StdinFile != "" && r.Stdin != "":
		return nil, badRequest("%sstdinFile: give either stdin or stdinFile", prefix)
	case r.StdinFile != "":
		return nil, checkText(prefix+"stdinFile", r.StdinFile, wire.MaxPathLength)
	case encoding != client.Base64:
		return []byte(r.Stdin), nil
	}
	stdin, err := base64.StdEncoding.DecodeString(r.Stdin)
	if err != nil {
		return nil, badRequest("%sstdin: %v", prefix, err)
	}
	return stdin, nil
}

// sandbox checks the limits by themselves. Whether they fit into the runner's is known only once there is a runner.
func (r sideRequest) sandbox(prefix string) (link.Step, error) {
	if r.Isolation != "" && r.Isolation != client.Fork && r.Isolation != client.Fresh {
		return link.Step{}, badRequest("%sisolation: want fork or fresh, got %.40q", prefix, r.Isolation)
	}
	for _, limit := range []struct {
		name        string
		value, most int
	}{
		{"memoryLimit", r.MemoryLimit, maxMemoryMB},
		{"stackLimit", r.StackLimit, maxMemoryMB},
		{"processLimit", r.ProcessLimit, math.MaxInt32},
		{"writeLimit", int(r.WriteLimit), maxWriteLimit},
	} {
		if err := checkRange(prefix+limit.name, limit.value, 0, limit.most); err != nil {
			return link.Step{}, err
		}
		if limit.value != 0 && r.Isolation == "" {
			return link.Step{}, badRequest("%s%s: only a step with isolation has limits of its own", prefix, limit.name)
		}
	}
	return link.Step{
		Isolation:   link.Isolation(r.Isolation),
		MemoryLimit: int64(r.MemoryLimit) << 20, StackLimit: int64(r.StackLimit) << 20, ProcessLimit: int64(r.ProcessLimit), WriteLimit: r.WriteLimit,
	}, nil
}
