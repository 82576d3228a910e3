package node

import (
	"context"
	"errors"
	"time"

	"nereus/driver/internal/sandbox"
	"nereus/driver/internal/sandbox/direct"
	"nereus/driver/internal/spec"
	"nereus/shared/link"
)

// choiceWait bounds how long an engine that has never answered holds up the choice of a sandbox.
const choiceWait = 3 * time.Second

var errDockerChosen = errors.New(`the plugin's runners.sandbox is "docker"`)

func (n *node) hosts() map[link.Sandbox]sandbox.Host {
	return map[link.Sandbox]sandbox.Host{link.Docker: n.docker, link.Direct: n.direct}
}

// kindOf knows that a record without a kind stems from a driver that had only Docker.
func kindOf(recorded link.Sandbox) link.Sandbox {
	if recorded == link.Direct {
		return link.Direct
	}
	return link.Docker
}

// SandboxFor is for slot.Host.
func (n *node) SandboxFor(task spec.Task) link.Sandbox {
	if task.Config.Runner == nil || n.whyNotDirect(task.Config.Runtime) != nil {
		return link.Docker
	}
	return link.Direct
}

// whyNotDirect returns why runners get Docker's sandbox if they ask for that one of its runtimes, or for none.
func (n *node) whyNotDirect(runtime string) error {
	if n.config.Runners.Sandbox == string(link.Docker) {
		return errDockerChosen
	}
	ctx, cancel := context.WithTimeout(n.ctx, choiceWait)
	defer cancel()
	if info, err := n.docker.Info(ctx); err == nil {
		return n.direct.Check(info, runtime)
	}
	// A slot keeps its kind, so Docker's silence must not decide it. The start waits for Docker, and checks the rest.
	return n.direct.CheckRuntime(runtime)
}

// describe returns the sandboxes' part of the node's report. It names no kind until Docker has answered.
func (n *node) describe() link.Node {
	report := n.docker.Describe()
	if !n.docker.Answered() {
		return report
	}
	if cause := n.whyNotDirect(""); cause != nil {
		report.Sandbox, report.SandboxCause, report.SandboxChosen = link.Docker, cause.Error(), errors.Is(cause, errDockerChosen)
	} else {
		report.Sandbox, report.OCIRuntime = link.Direct, n.direct.Runtime()
		report.IsolationProblem = direct.IsolationProblem()
	}
	return report
}

// NewSandbox is for task.Node.
func (n *node) NewSandbox(config sandbox.Config) sandbox.Sandbox {
	return n.hosts()[kindOf(config.Kind)].NewSandbox(config)
}

// UsesSlices is for slot.Host.
func (n *node) UsesSlices() bool { return n.docker.UsesSlices() }

// Lacks is for slot.Host.
func (n *node) Lacks(ctx context.Context, id string) bool {
	return n.direct.Lacks(ctx, id) && n.docker.Lacks(ctx, id)
}

// ReleaseSlot is for slot.Host. Docker's containers share nothing.
func (n *node) ReleaseSlot(id string) { n.direct.ReleaseSlot(id) }
