package nomad

import (
	"encoding/json"
	"fmt"

	"nereus/coordinator/internal/fleet"
)

const (
	// format is the version of what Nereus stores in Nomad: the meta keys below, and its variables.
	format = "1"
	// formatWithLimits is that of an environment with a limit of its own on processes or disk. A coordinator that reads only
	// the first format halts such an environment, where it would otherwise rewrite it without those limits.
	formatWithLimits = "2"
	// formatWithUser is, for the same reason, that of an environment that names its unprivileged account.
	formatWithUser = "3"
)

func formatOf(env fleet.Environment) string {
	switch {
	case env.User != "":
		return formatWithUser
	case env.Processes > 0 || env.DiskMB > 0:
		return formatWithLimits
	default:
		return format
	}
}

// The meta keys of an environment's job. A slot inherits them, and adds its ticket.
const (
	formatKey      = "nereus_format"
	environmentKey = "nereus_environment" // fleet.Environment as JSON
	revisionKey    = "nereus_revision"
	noticeKey      = "nereus_notice"
	ticketKey      = "nereus_ticket"
)

// jobRecord decodes from a list entry, a whole job and an event's payload.
type jobRecord struct {
	ID     string
	Stop   bool
	Status string
	Meta   struct {
		Format      string `json:"nereus_format"`
		Environment string `json:"nereus_environment"`
		Revision    string `json:"nereus_revision"`
		Notice      string `json:"nereus_notice"`
		Ticket      string `json:"nereus_ticket"`
	}
	CreateIndex, ModifyIndex, JobModifyIndex uint64
}

func (j jobRecord) slot() fleet.Job {
	return fleet.Job{
		ID: j.ID, Revision: j.Meta.Revision, Ticket: j.Meta.Ticket, Over: j.Stop || j.Status == "dead",
		CreateIndex: j.CreateIndex, ModifyIndex: j.ModifyIndex,
	}
}

// definition reads the environment in a job. One that cannot be read is marked as halted, since calling it absent would
// end its claimed runners.
func (j jobRecord) definition(id int) fleet.Definition {
	d := fleet.Definition{
		Revision: j.Meta.Revision, Notice: j.Meta.Notice, CreateIndex: j.CreateIndex, JobModifyIndex: j.JobModifyIndex,
	}
	switch err := json.Unmarshal([]byte(j.Meta.Environment), &d.Environment); {
	case j.Meta.Format != format && j.Meta.Format != formatWithLimits && j.Meta.Format != formatWithUser:
		d.Halted = fmt.Sprintf("job %s has the format %q, and this release reads up to %q; put the environment again", j.ID, j.Meta.Format, formatWithUser)
	case err != nil:
		d.Halted = fmt.Sprintf("the meta key %s of job %s is damaged (%v); put the environment again", environmentKey, j.ID, err)
	case j.Stop:
		d.Halted = fmt.Sprintf("job %s was stopped in Nomad; put the environment again to start it, or delete it", j.ID)
	}
	d.ID = id
	return d
}
