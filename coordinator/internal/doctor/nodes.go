package doctor

import (
	"fmt"
	"slices"
	"strings"

	"nereus/coordinator/client"
	"nereus/coordinator/internal/cause"
)

// The fixes of a node's faults.
const (
	installDriver = "put nomad-driver-nereus into the agent's plugin_dir, add its plugin block, and restart the agent"
	mendEngine    = "on that node, check that Docker runs at the plugin's endpoint, and that its disk and the driver's data_dir have room"
	mendLink      = "the agent's log has the cause: check address, secret and ca_file in the plugin's coordinator block, and NEREUS_LINK_LISTEN"
	awaitAgent    = "if its agent has just started, wait a moment; otherwise see the drivers in `nomad node status -verbose`"
	mendRuntime   = `add "--host-uds=open" to that runtime's runtimeArgs in Docker's daemon.json, and reload Docker`
	mendRemap     = "run that node's Docker as root, and with userns-remap only on Linux 6.9 or later"
	mendSpool     = "keep the node until they are; if it is linked and they stay, the coordinator's log says what the store lacks"
	installCrun   = "install crun on that node, remove any runners.oci_runtime, and restart its agent with SIGTERM"
	mendSandbox   = `remove that cause and restart the agent with SIGTERM, or accept slower starts with runners { sandbox = "docker" }`
)

// defaultMaxAllocations is Nomad's gc_max_allocs. An agent's own value cannot be read through the servers.
const defaultMaxAllocations = 50

func examineNodes(c Coordinator, n Nomad) (findings []Finding) {
	if c.Caller.Role == client.RoleClient {
		return []Finding{{Warning, "nodes", "not checked, since token " + c.Caller.Name + " is a client's", "set NEREUS_TOKEN to an admin's or an observer's"}}
	}
	nodes := slices.SortedFunc(slices.Values(n.Nodes), func(a, b cause.Node) int { return strings.Compare(a.Name, b.Name) })
	for _, node := range nodes {
		if !slices.ContainsFunc(c.Nodes, func(known client.Node) bool { return known.ID == node.ID }) {
			findings = append(findings, examineFingerprint(node))
		}
	}
	for _, node := range c.Nodes {
		unfit := slices.ContainsFunc(nodes, func(seen cause.Node) bool { return seen.ID == node.ID && !seen.Drivers.Nereus.Healthy })
		findings = append(findings, examineDriver(node, unfit, c.Version)...)
		if node.PendingSnapshots > 0 {
			findings = append(findings, Finding{Warning, "node " + node.Name, fmt.Sprintf("snapshots that are not yet in the store: %d", node.PendingSnapshots), mendSpool})
		}
	}
	nodesWereRead := c.Ready || n.Nodes != nil
	if nodesWereRead && len(c.Nodes) == 0 && !slices.ContainsFunc(nodes, func(node cause.Node) bool { return node.Drivers.Nereus.Detected }) {
		findings = append(findings, Finding{Failure, "nodes", "none has the driver", installDriver})
	}
	return findings
}

// examineFingerprint judges a node that Nomad knows and the coordinator does not.
func examineFingerprint(node cause.Node) Finding {
	subject, driver := "node "+node.Name, node.Drivers.Nereus
	switch {
	case !driver.Detected && driver.HealthDescription == "":
		return Finding{Warning, subject, "it does not have the driver", "if it should hold runners, " + installDriver}
	case !driver.Healthy:
		return Finding{Failure, subject, driver.HealthDescription, mendEngine}
	}
	return Finding{OK, subject, "the driver is healthy; only the coordinator can tell of its link", ""}
}

// examineDriver judges a node that the coordinator knows. It is unfit if Nomad's servers do not list its driver as healthy.
func examineDriver(node client.Node, unfit bool, version string) []Finding {
	subject := "node " + node.Name
	switch {
	case node.Status != "ready" && !node.Linked:
		return []Finding{{Failure, subject, "Nomad says that it is " + node.Status, "start its agent; if it is gone for good, run `nomad system gc`"}}
	case !node.Linked:
		return []Finding{{Failure, subject, "its driver is not linked", mendLink}}
	case node.Problem != "":
		return []Finding{{Failure, subject, node.Problem, mendEngine}}
	case node.Status != "ready":
		return []Finding{{Failure, subject, "its driver is linked, but Nomad does not hear its agent", "check that the agent runs and reaches this cluster's servers"}}
	case node.Cgroups == "":
		return []Finding{{Failure, subject, "the driver finds no memory cgroup, so it cannot see out-of-memory kills", "enable the memory controller, and let the agent see /sys/fs/cgroup"}}
	}
	findings := []Finding{{OK, subject, describeLinked(node), ""}}
	if unfit { // a driver links as soon as its agent starts, and the agent tells the servers of it some seconds later
		findings = append(findings, Finding{Failure, subject, "Nomad does not know its driver to be healthy, and places no runner there", awaitAgent})
	}
	if node.Sandbox != "" {
		findings = append(findings, examineSandbox(subject, node))
	}
	if node.RuntimeProblem != "" {
		fix := mendRemap
		if strings.Contains(node.RuntimeProblem, "gVisor") {
			fix = mendRuntime
		}
		findings = append(findings, Finding{Failure, subject, node.RuntimeProblem, fix})
	}
	if node.DriverVersion != version {
		findings = append(findings, Finding{Warning, subject, fmt.Sprintf("its driver is %s and the coordinator %s", node.DriverVersion, version),
			"finish the upgrade: replace the older file, and restart its agent with SIGTERM or the coordinator"})
	}
	if node.Draining {
		findings = append(findings, Finding{Warning, subject, "it takes no new runners", "after its maintenance, run `nomad node eligibility -enable " + node.ID + "`"})
	}
	if slots := node.Idle + node.Used + node.Vacant; slots >= defaultMaxAllocations {
		findings = append(findings, Finding{Warning, subject, fmt.Sprintf("it holds %d slots, and past gc_max_allocs (%d by default) an agent may hold back new ones", slots, defaultMaxAllocations),
			"unless you have, raise gc_max_allocs in the agent's client block"})
	}
	return findings
}

func examineSandbox(subject string, node client.Node) Finding {
	fact := "sandbox " + node.DescribeSandbox()
	if node.SandboxCause == "" {
		return Finding{OK, subject, fact, ""}
	}
	switch fact += ": " + node.SandboxCause; {
	case node.Sandbox == client.SandboxDirect:
		return Finding{Warning, subject, fact, installCrun}
	case node.SandboxChosen || node.GVisor:
		return Finding{OK, subject, fact, ""}
	default:
		return Finding{Warning, subject, fact, mendSandbox}
	}
}

func describeLinked(node client.Node) string {
	line := fmt.Sprintf("linked; driver %s, Docker %s, cgroups %s", node.DriverVersion, node.Docker, node.Cgroups)
	if node.Runtime != "" { // an older driver does not name it
		line += ", default runtime " + node.Runtime
	}
	if node.GVisor {
		line += " (gVisor)"
	}
	return line
}
