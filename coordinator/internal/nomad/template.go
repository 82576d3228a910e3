package nomad

import (
	"cmp"
	"maps"
	"slices"

	"github.com/hashicorp/nomad/api"
)

// poseidonConfigGroup is a group in Poseidon's templates that only stores settings and never runs.
const poseidonConfigGroup = "config"

// ownFields are the task fields that an environment and its supervisor decide, whatever a template says.
var ownFields = []string{"image", "command", "args", "entrypoint", "ports", "network_mode", "force_pull", "runner"}

// applyTemplate takes over where an operator's job is placed, its meta, and its task's driver fields.
func applyTemplate(job, template *api.Job) {
	if len(template.Datacenters) > 0 {
		job.Datacenters = template.Datacenters
	}
	job.NodePool, job.Priority, job.Meta = template.NodePool, template.Priority, maps.Clone(template.Meta)
	job.Constraints = slices.Concat(job.Constraints, template.Constraints)
	job.Affinities, job.Spreads = template.Affinities, template.Spreads

	i := slices.IndexFunc(template.TaskGroups, func(g *api.TaskGroup) bool {
		return *cmp.Or(g.Name, new("")) != poseidonConfigGroup
	})
	if i < 0 {
		return
	}
	group, source := job.TaskGroups[0], template.TaskGroups[i]
	group.Constraints, group.Affinities, group.Spreads = source.Constraints, source.Affinities, source.Spreads
	if len(source.Tasks) > 0 {
		applyTaskTemplate(group.Tasks[0], source.Tasks[0])
	}
}

func applyTaskTemplate(task, template *api.Task) {
	task.Constraints, task.Affinities = template.Constraints, template.Affinities
	for field, value := range template.Config {
		if _, set := task.Config[field]; !set && !slices.Contains(ownFields, field) {
			task.Config[field] = value
		}
	}
}
