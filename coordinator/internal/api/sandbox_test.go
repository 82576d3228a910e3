package api

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/coordinator/internal/fleet"
	"nereus/shared/link"
)

func TestARunnersSandboxIsNotGuessed(t *testing.T) {
	now := time.Now()
	for want, task := range map[client.Sandbox]link.Task{"": {}, "docker": {Created: now}, "direct": {Created: now, Sandbox: link.Direct}} {
		require.Equal(t, want, runnerOf(task).Sandbox)
	}
}

func TestANodeSaysWhyItLacksTheFastestSandbox(t *testing.T) {
	for want, report := range map[string]link.Node{
		": ":       {},
		"direct: ": {Docker: "26", Sandbox: link.Direct, OCIRuntime: "crun 1.8.1"},
		"direct: crun would start runners faster":             {Docker: "26", Sandbox: link.Direct, OCIRuntime: "runc 1.1.5"},
		"docker: no loop device":                              {Docker: "26", Sandbox: link.Docker, SandboxCause: "no loop device"},
		"docker: the driver is older than the direct sandbox": {Docker: "26"},
	} {
		node := nodeOf(fleet.Node{Report: report})
		require.Equal(t, want, string(node.Sandbox)+": "+node.SandboxCause)
	}
}

func TestAPoolSaysWhyItHasDockersSandbox(t *testing.T) {
	inDocker := link.Node{Sandbox: link.Docker, SandboxCause: "it is chosen"}
	nodes := []fleet.Node{{Name: "empty", Report: inDocker}, {Name: "b", Used: 1, Report: inDocker}}
	gVisor := fleet.Definition{Environment: fleet.Environment{Runtime: "runsc"}}
	for want, pool := range map[string]fleet.Pool{
		": ":                             {},
		"direct: ":                       {Direct: 2},
		"mixed: on node b, it is chosen": {Direct: 2, Docker: 1},
		"docker: the environment names the runtime runsc": {Definition: gVisor, Docker: 1},
	} {
		view := environmentOf(pool, nodes).Pool
		require.Equal(t, want, string(view.Sandbox)+": "+view.SandboxCause)
	}
}
