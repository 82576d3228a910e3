package node

import (
	"context"

	"nereus/driver/internal/sandbox"
	"nereus/driver/internal/spec"
	"nereus/shared/link"
)

// SandboxFor is for slot.Host.
func (n *node) SandboxFor(spec.Task) link.Sandbox { return link.Docker }

// NewSandbox is for task.Node.
func (n *node) NewSandbox(config sandbox.Config) sandbox.Sandbox { return n.docker.NewSandbox(config) }

// UsesSlices is for slot.Host.
func (n *node) UsesSlices() bool { return n.docker.UsesSlices() }

// Lacks is for slot.Host.
func (n *node) Lacks(ctx context.Context, id string) bool { return n.docker.Lacks(ctx, id) }

// ReleaseSlot is for slot.Host. Docker's containers share nothing.
func (n *node) ReleaseSlot(string) {}
