package grading

import (
	"testing"

	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/coordinator/internal/control"
	"nereus/shared/link"
	"nereus/shared/wire"
)

func TestPlanThatNeedsMoreThanItsRunnerHas(t *testing.T) {
	var (
		released = control.Abilities{NodeName: "n", LinkVersion: 1}
		docker   = control.Abilities{NodeName: "n", LinkVersion: link.StepsVersion, WhyNoRoom: "why"}
		direct   = control.Abilities{LinkVersion: link.StepsVersion, Room: &link.StepRoom{Memory: 128 << 20, Processes: 10}}

		plain      = Side{Field: "s"}
		fromFile   = Side{Field: "s", Spec: wire.Spec{StdinFile: "in"}}
		fromStdout = Side{Field: "s", Files: []client.File{{}, {StdoutOf: new(0)}}}
		fork       = Side{Field: "s", Sandbox: link.Step{Isolation: link.Fork, ProcessLimit: 6}}
	)
	for _, tc := range []struct {
		runner control.Abilities
		step   Step
		code   wire.Code
		words  string
	}{
		{released, Step{plain}, "", ""},
		{released, Step{fromFile}, wire.Unsupported, "s.stdinFile: the driver of node n is too old"},
		{released, Step{fromStdout}, wire.Unsupported, "s.files[1].stdoutOf: the driver of node n is too old"},
		{released, Step{fork}, wire.Unsupported, "s.isolation: the driver of node n is too old"},
		{docker, Step{fromFile}, "", ""},
		{docker, Step{fork}, wire.Unsupported, "s.isolation: the runner on node n cannot isolate a step: why"},
		{direct, Step{fork}, "", ""},
		{direct, Step{fork, fork}, wire.Invalid, "s.processLimit: the runner has room for 10"},
	} {
		err := Plan{Steps: []Step{{plain}, tc.step}}.checkAgainst(tc.runner)
		if tc.code == "" {
			require.NoError(t, err)
			continue
		}
		require.ErrorContains(t, err, tc.words)
		require.Equal(t, tc.code, wire.CodeOf(err))
	}
}
