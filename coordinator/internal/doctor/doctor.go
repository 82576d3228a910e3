// Package doctor examines an installation, and names the fix for each fault.
package doctor

import (
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"nereus/coordinator/client"
)

// Level says how much a finding matters.
type Level string

// The levels. Nereus works in spite of a warning.
const (
	OK      Level = "ok"
	Warning Level = "warning"
	Failure Level = "failure"
)

// Finding is the result of one check.
type Finding struct {
	Level   Level  `json:"level"`
	Subject string `json:"subject"`
	Fact    string `json:"fact"`
	Fix     string `json:"fix,omitempty"`
}

// Coordinator is what the coordinator says of itself.
type Coordinator struct {
	Address string
	// Err is why it did not answer.
	Err error
	client.Status
}

// Examine judges what the coordinator and Nomad have said. Either may have failed to answer.
func Examine(c Coordinator, n Nomad) []Finding {
	return slices.Concat(
		examineCoordinator(c), examineLead(c), examinePeers(c), examineLinks(c),
		examineNomad(n), examineScheduler(n), examineNodes(c, n), examinePools(c),
	)
}

func examineCoordinator(c Coordinator) []Finding {
	const subject = "coordinator"
	switch {
	case c.Err != nil:
		return []Finding{{Failure, subject, c.Err.Error(), "check NEREUS_ADDR and NEREUS_TOKEN, and that `nereus serve` runs"}}
	case !c.Nomad.Reachable:
		return []Finding{{Failure, subject, "it cannot read Nomad's state: " + c.Nomad.Problem,
			"check the NOMAD_ADDR, NOMAD_TOKEN, NOMAD_NAMESPACE and certificates that `nereus serve` runs with"}}
	}
	return []Finding{{OK, subject, fmt.Sprintf("version %s answers at %s and reads Nomad", c.Version, c.Address), ""}}
}

// examineLinks covers the time after a start in which drivers have not linked yet.
func examineLinks(c Coordinator) []Finding {
	switch {
	case c.LinkProblem != "":
		return []Finding{{Failure, "links", c.LinkProblem, mendLink}}
	case c.MayUndercount():
		return []Finding{{Warning, "links", "counts may be too low: " + c.Incomplete, "have the nodes below link again"}}
	}
	return nil
}

func examineNomad(n Nomad) []Finding {
	if n.Err != nil {
		return []Finding{{Failure, "nomad", n.Err.Error(), "set NOMAD_ADDR, and under TLS NOMAD_CACERT, NOMAD_CLIENT_CERT and NOMAD_CLIENT_KEY"}}
	}
	rights := Finding{OK, "rights", fmt.Sprintf("this token has what the coordinator needs in namespace %q", n.Namespace), ""}
	switch {
	case n.NoNamespace:
		rights = Finding{Failure, "namespace", fmt.Sprintf("%q does not exist", n.Namespace), "nomad namespace apply " + n.Namespace}
	case len(n.Denied) > 0:
		rights.Level, rights.Fact = Failure, fmt.Sprintf("in namespace %q this token lacks %s", n.Namespace, strings.Join(n.Denied, ", "))
		rights.Fix = "set NOMAD_TOKEN and NOMAD_NAMESPACE to the coordinator's, and give its token examples/coordinator-policy.hcl"
	case len(n.Unanswered) > 0:
		rights.Level, rights.Fact = Failure, "could not check "+strings.Join(n.Unanswered, ", ")
		rights.Fix = "look for that error in the log of Nomad's servers, and run this again"
	}
	return []Finding{{OK, "nomad", "it answers at " + n.Address + " and has a leader", ""}, rights}
}

func examineScheduler(n Nomad) []Finding {
	if n.Scheduler == nil {
		return nil
	}
	const set = "nomad operator scheduler set-config "
	findings := []Finding{{OK, "memory", "oversubscription is on", ""}}
	if !n.Scheduler.MemoryOversubscriptionEnabled {
		findings[0] = Finding{Warning, "memory", "oversubscription is off, so each runner reserves its whole limit", set + "-memory-oversubscription=true"}
	}
	if len(n.Nodes) > 1 && n.Scheduler.SchedulerAlgorithm != api.SchedulerAlgorithmSpread {
		findings = append(findings, Finding{Warning, "scheduler", "bin packing fills one node with runners before the next", set + "-scheduler-algorithm=spread"})
	}
	return findings
}

func describePool(pool client.Pool) (more string) {
	if pool.Vacant > 0 {
		more += fmt.Sprintf(", %d vacant", pool.Vacant)
	}
	if pool.Sandbox != "" {
		more += ", sandbox " + string(pool.Sandbox)
	}
	if pool.SandboxCause != "" {
		more += " (" + pool.SandboxCause + ")"
	}
	return more
}

func examinePools(c Coordinator) (findings []Finding) {
	for _, e := range c.Environments {
		finding := Finding{OK, fmt.Sprint("environment ", e.ID), fmt.Sprintf("%d of %d idle", e.Pool.Idle, e.PrewarmingPoolSize), ""}
		finding.Fact += describePool(e.Pool)
		if e.Pool.Problem != "" {
			finding.Level, finding.Fact = Failure, finding.Fact+": "+e.Pool.Problem
			finding.Fix = fmt.Sprintf("remove that cause, or change the image, limits or pool with `nereus env apply %d`", e.ID)
		}
		findings = append(findings, finding)
	}
	return findings
}
