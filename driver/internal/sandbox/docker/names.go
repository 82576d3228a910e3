package docker

import (
	"strings"

	"nereus/driver/internal/spec"
)

// The labels of a sandbox's container.
const (
	nodeLabel  = "nereus.node" // the driver's id
	taskLabel  = "nereus.task" // the sandbox's id
	allocLabel = "nereus.alloc_id"
	jobLabel   = "nereus.job_id"
	nameLabel  = "nereus.task_name"
)

// containerName has no "-<uuid>" in it, which would make Nomad's Docker driver remove the container as dangling.
func containerName(id string) string { return "nereus_" + strings.ReplaceAll(id, "-", "_") }

func containerLabels(driverID, id string, task spec.Task) map[string]string {
	return map[string]string{nodeLabel: driverID, taskLabel: id, allocLabel: task.AllocID, jobLabel: task.JobID, nameLabel: task.Name}
}
