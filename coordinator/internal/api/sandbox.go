package api

import (
	"fmt"
	"strings"

	"nereus/coordinator/client"
	"nereus/coordinator/internal/fleet"
	"nereus/shared/link"
)

// runnerSandbox is empty for a lost runner that is known only from Nomad's records.
func runnerSandbox(task link.Task) client.Sandbox {
	if task.Sandbox == "" && !task.Created.IsZero() {
		return client.SandboxDocker // its driver knew no other
	}
	return client.Sandbox(task.Sandbox)
}

// nodeSandbox returns the sandbox that a node's runners get, and why that is not the fastest one.
func nodeSandbox(report link.Node) (_ client.Sandbox, cause string) {
	switch {
	case report.Sandbox == "" && report.Docker != "":
		return client.SandboxDocker, "the driver is older than the direct sandbox"
	case report.Sandbox == link.Direct && !strings.HasPrefix(report.OCIRuntime, "crun"):
		return client.SandboxDirect, "crun would start runners faster"
	default:
		return client.Sandbox(report.Sandbox), report.SandboxCause
	}
}

// poolSandbox returns the sandbox that a pool's runners have, and why that is not the direct one.
func poolSandbox(pool fleet.Pool, nodes []fleet.Node) (_ client.Sandbox, cause string) {
	switch {
	case pool.Direct > 0 && pool.Docker > 0:
		return client.SandboxMixed, whyDocker(pool.Runtime, nodes)
	case pool.Docker > 0:
		return client.SandboxDocker, whyDocker(pool.Runtime, nodes)
	case pool.Direct > 0:
		return client.SandboxDirect, ""
	default:
		return "", ""
	}
}

func whyDocker(runtime string, nodes []fleet.Node) string {
	if runtime != "" && runtime != "runc" {
		return "the environment names the runtime " + runtime
	}
	for _, node := range nodes {
		if sandbox, cause := nodeSandbox(node.Report); sandbox == client.SandboxDocker && node.Idle+node.Used+node.Vacant > 0 {
			return fmt.Sprintf("on node %s, %s", node.Name, cause)
		}
	}
	return "the job template names a runtime, or the slots are older than their node's direct sandbox"
}
