package cli

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"nereus/coordinator/client"
)

func (a *app) statusCommand() *cobra.Command {
	return &cobra.Command{
		Use: "status", Short: "Show coordinators, pools, nodes, their links and their sandboxes", Args: cobra.NoArgs,
		RunE: a.connected(func(cmd *cobra.Command, api *client.Client, _ []string) error {
			status, err := api.Status(cmd.Context())
			if err != nil {
				return err
			}
			return a.print(status, func(t *text) { renderStatus(t, api.Address(), status) })
		}),
	}
}

func renderStatus(t *text, address string, status client.Status) {
	t.row("Coordinator", address+", version "+status.Version)
	if status.Caller.Name != "" { // a released coordinator names none
		t.row("Token", describeCaller(status.Caller))
	}
	switch nomad := status.Nomad; {
	case nomad.Reachable:
		t.row("Nomad", "reachable, listed "+age(nomad.LastList)+" ago")
	default:
		t.row("Nomad", "not reachable: "+orAbsent(nomad.Problem))
	}
	if status.LinkProblem != "" {
		t.row("Links", status.LinkProblem)
	}
	if status.MayUndercount() {
		t.row("Counts", "may be too low: "+status.Incomplete)
	}
	if status.LeadProblem != "" && status.Nomad.Reachable {
		t.row("Election", "failed to "+status.LeadProblem)
	}
	t.paragraph()
	renderCoordinators(t, status)
	if status.Ready {
		renderEnvironments(t, status.Environments)
	} else {
		t.linef("The environments have not been read from Nomad yet.")
	}
	if status.Caller.Role == client.RoleClient || !status.Ready && len(status.Nodes) == 0 { // none is shown, or none read yet
		return
	}
	t.paragraph()
	if len(status.Nodes) == 0 {
		t.linef("No node with the driver is known. `nereus doctor` says why.")
		return
	}
	t.row("NODE", "ID", "STATUS", "LINK", "DRIVER", "DOCKER", "IDLE", "USED", "VACANT", "SANDBOX", "PROBLEM")
	notes := footnotes{}
	for _, n := range status.Nodes {
		state, link := orAbsent(n.Status), "down"
		if n.Draining {
			state += ", " + cmp.Or(string(n.Scheduling), "draining or ineligible") // a released coordinator does not say which
		}
		if n.Linked {
			link = "up"
		}
		if !n.Since.IsZero() {
			link += " for " + age(n.Since)
		}
		t.row(n.Name, orAbsent(short(n.ID)), state, link, orAbsent(n.DriverVersion), orAbsent(n.Docker), n.Idle, n.Used, n.Vacant,
			orAbsent(n.DescribeSandbox()), orAbsent(n.Problem))
		notes.add(n.Name, "sandbox "+n.DescribeSandbox()+": ", n.SandboxCause)
	}
	notes.render(t)
}

func describeCaller(c client.Caller) string {
	text := c.Name + ", " + string(c.Role)
	if c.MaxRunners > 0 {
		text += fmt.Sprintf(", up to %d runners", c.MaxRunners)
	}
	if c.MaxStoreMB > 0 {
		text += fmt.Sprintf(", up to %d MB of the store", c.MaxStoreMB)
	}
	return text
}

// renderCoordinators shows nothing for a coordinator of a release that names none.
func renderCoordinators(t *text, status client.Status) {
	if len(status.Coordinators) == 0 {
		return
	}
	t.row("COORDINATOR", "HOST", "ADDRESS", "VERSION", "AGE", "ROLE", "LINKS", "NOT LINKED")
	for _, c := range status.Coordinators {
		role := "follower"
		if c.Leader {
			role = "leader"
		}
		if c.Leaving {
			role += ", leaving"
		}
		if c.Instance == status.Instance {
			role += " (this one)"
		}
		t.row(c.Instance, c.Host, c.Address, c.Version, age(c.Started), role, len(c.Links), orAbsent(strings.Join(status.Unlinked(c), ", ")))
	}
	t.paragraph()
}
