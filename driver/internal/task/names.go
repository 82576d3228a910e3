package task

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/google/uuid"

	"nereus/driver/internal/config"
	"nereus/driver/internal/journal"
)

// The labels of a task's container.
const (
	nodeLabel  = "nereus.node" // the driver's id
	taskLabel  = "nereus.task"
	allocLabel = "nereus.alloc_id"
	jobLabel   = "nereus.job_id"
	nameLabel  = "nereus.task_name"
)

// validID matches what mintID returns. An id becomes part of paths.
var validID = regexp.MustCompile(`^(\d+-)?[0-9a-f-]{36}$`)

func mintID(runner *config.Runner) string {
	if runner == nil {
		return uuid.NewString()
	}
	return fmt.Sprintf("%d-%s", runner.Environment, uuid.NewString())
}

// containerName has no "-<uuid>" in it, which would make Nomad's Docker driver remove the container as dangling.
func containerName(taskID string) string { return "nereus_" + strings.ReplaceAll(taskID, "-", "_") }

func containerLabels(driverID string, task journal.Task) map[string]string {
	return map[string]string{
		nodeLabel: driverID, taskLabel: task.ID, allocLabel: task.AllocID, jobLabel: task.JobID, nameLabel: task.Name,
	}
}
