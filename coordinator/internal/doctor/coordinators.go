package doctor

import (
	"fmt"
	"slices"
	"strings"

	"nereus/coordinator/client"
)

// needsOfSeveral is all that a second coordinator asks of Nomad. The example policy has these rights.
const needsOfSeveral = "several need Nomad 1.7 or later, and a token with list, read, write and destroy on the variables nereus/*"

// examineLead says nothing of a coordinator whose release names no others, or that cannot know since Nomad is away.
func examineLead(c Coordinator) []Finding {
	const subject = "lead"
	leader := slices.IndexFunc(c.Coordinators, func(other client.Coordinator) bool { return other.Leader })
	switch {
	case len(c.Coordinators) == 0 || !c.Nomad.Reachable:
		return nil
	case c.LeadProblem != "":
		return []Finding{{Failure, subject, "this coordinator failed to " + c.LeadProblem, "mend that; it cannot lead until then, and without a leader pools get no new slots"}}
	case leader < 0:
		return []Finding{{Warning, subject, "no coordinator leads, so pools get no new slots", "run this again in half a minute, which is enough to replace a leader"}}
	case c.Alone != "":
		return []Finding{{OK, subject, "it must be the only coordinator, because " + c.Alone + "; " + needsOfSeveral, ""}}
	case len(c.Coordinators) == 1:
		return []Finding{{OK, subject, "it is the only coordinator and leads; Nomad and its token allow more", ""}}
	}
	return []Finding{{OK, subject, fmt.Sprintf("%s leads, of %d coordinators", c.Coordinators[leader].Instance, len(c.Coordinators)), ""}}
}

// examinePeers compares the coordinators. A node that none of them reaches is that node's fault.
func examinePeers(c Coordinator) (findings []Finding) {
	if len(c.Coordinators) < 2 {
		return nil
	}
	for _, other := range c.Coordinators {
		finding := Finding{OK, "coordinator " + other.Instance, fmt.Sprintf("version %s on %s at %s, links: %d", other.Version, other.Host, other.Address, len(other.Links)), ""}
		switch unlinked := c.Unlinked(other); {
		case other.Leaving:
			finding.Fact += "; it is leaving"
		case len(unlinked) > 0:
			finding.Level, finding.Fact = Failure, finding.Fact+"; only others reach "+strings.Join(unlinked, ", ")
			finding.Fix = "on those nodes, have the current driver, and this coordinator among the addresses in the plugin's coordinator block; the agent's log has the cause"
		case other.Version != c.Version:
			finding.Level, finding.Fix = Warning, "finish the upgrade, so that all run one version"
		}
		findings = append(findings, finding)
	}
	return findings
}
