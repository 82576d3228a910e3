package nomad

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"nereus/coordinator/internal/fleet"
	"nereus/shared/link"
)

const (
	// slotDiskMB is all that a slot reserves: a runner writes to its sandbox, not to its allocation's folder.
	slotDiskMB = 10
	// minDisconnectWindow keeps runners through a long cut between a node and Nomad, during which the link may be fine.
	minDisconnectWindow = time.Hour
	// supervisorPids is added to an environment's limit on processes, since the kernel also counts the threads of the
	// supervisor and its keepers. With it, any limit is above the least that drivers accept.
	supervisorPids = 32
)

// job returns the parameterized job of an environment, and the definition that it stores.
func (c Cluster) job(env fleet.Environment) (*api.Job, fleet.Definition) {
	id := fleet.JobID(env.ID)
	job := &api.Job{
		ID: &id, Name: &id, Type: new(api.JobTypeBatch), Datacenters: []string{"*"},
		ParameterizedJob: &api.ParameterizedJobConfig{Payload: "forbidden", MetaRequired: []string{ticketKey}},
		Constraints:      []*api.Constraint{api.NewConstraint("${attr."+link.UnlinkedAttribute+"}", "!=", "true")},
		TaskGroups:       []*api.TaskGroup{c.group(env)},
	}
	if env.User != "" {
		job.Constrain(api.NewConstraint("${attr."+link.RunnerUserAttribute+"}", "=", "true"))
	}
	if c.template != nil {
		applyTemplate(job, c.template)
	}
	definition := fleet.Definition{
		Environment: env, Notice: c.notice(env),
		Revision: fmt.Sprintf("%x", sha256.Sum256([]byte(encode(job))))[:16],
	}
	job.SetMeta(formatKey, formatOf(env)).SetMeta(environmentKey, encode(env)).SetMeta(revisionKey, definition.Revision)
	if definition.Notice != "" {
		job.SetMeta(noticeKey, definition.Notice)
	}
	return job, definition
}

func (c Cluster) notice(env fleet.Environment) string {
	var notices []string
	if !c.Oversubscription && env.MemoryMB > c.options.MemoryReservationMB {
		cause := "memory oversubscription is off in Nomad"
		if c.schedulerUnreadable {
			cause = "the Nomad token may not read whether memory oversubscription is on"
		}
		notices = append(notices, fmt.Sprintf("each runner reserves its whole limit of %d MB, because %s", env.MemoryMB, cause))
	}
	// A ceiling may have been lowered since the environment was put.
	if ceiling := c.options.Ceilings.Processes; env.Processes > ceiling {
		notices = append(notices, fmt.Sprintf("processLimit is %d, and runners get the ceiling of %d", env.Processes, ceiling))
	}
	if ceiling := c.options.Ceilings.DiskMB; env.DiskMB > ceiling {
		notices = append(notices, fmt.Sprintf("diskLimit is %d MB, and runners get the ceiling of %d MB", env.DiskMB, ceiling))
	}
	return strings.Join(notices, "; ")
}

func (c Cluster) group(env fleet.Environment) *api.TaskGroup {
	group := &api.TaskGroup{
		Name: new(fleet.TaskName), Count: new(1),
		RestartPolicy:    &api.RestartPolicy{Attempts: new(0), Mode: new("fail")},
		ReschedulePolicy: &api.ReschedulePolicy{Attempts: new(0), Unlimited: new(false)},
		EphemeralDisk:    &api.EphemeralDisk{SizeMB: new(slotDiskMB)},
		Tasks:            []*api.Task{c.task(env)},
	}
	window := max(minDisconnectWindow, 2*c.options.NodeGrace)
	if c.disconnectBlock {
		group.Disconnect = &api.DisconnectStrategy{LostAfter: &window, Replace: new(false), Reconcile: new(api.ReconcileOptionKeepOriginal)}
	} else {
		group.MaxClientDisconnect = &window //nolint:staticcheck // the only field that such servers know
	}
	if ports := dynamicPorts(env); ports != nil {
		group.Networks = []*api.NetworkResource{{DynamicPorts: ports}}
	}
	return group
}

func dynamicPorts(env fleet.Environment) []api.Port {
	var ports []api.Port
	for _, port := range env.Ports {
		if env.Network {
			ports = append(ports, api.Port{Label: fmt.Sprint("port", port), To: port})
		}
	}
	return ports
}

// runnerBlock is the part of the driver's task configuration that makes a task a runner.
type runnerBlock struct {
	Environment   int    `json:"environment"`
	Network       bool   `json:"network"`
	MemoryLimitMB int    `json:"memory_limit_mb"`
	DiskLimitMB   int    `json:"disk_limit_mb"`
	User          string `json:"user,omitempty"`
}

func (c Cluster) task(env fleet.Environment) *api.Task {
	diskMB := cmp.Or(min(env.DiskMB, c.options.Ceilings.DiskMB), c.options.DiskLimitMB)
	task := api.NewTask(fleet.TaskName, link.DriverName).
		SetConfig("image", env.Image).
		SetConfig("runner", []runnerBlock{{env.ID, env.Network, env.MemoryMB, diskMB, env.User}})
	if env.Processes > 0 {
		task.SetConfig("pids_limit", min(env.Processes, c.options.Ceilings.Processes)+supervisorPids)
	}
	if !env.Network { // ports and connections must not pass to the next client
		task.Env = map[string]string{link.RefillVariable: "true"}
	}
	if env.Runtime != "" {
		task.SetConfig("runtime", env.Runtime)
	}
	var labels []string
	for _, port := range dynamicPorts(env) {
		labels = append(labels, port.Label)
	}
	if labels != nil {
		task.SetConfig("ports", labels)
	}
	task.LogConfig = &api.LogConfig{Disabled: new(true), MaxFiles: new(1), MaxFileSizeMB: new(1)}
	task.Resources = &api.Resources{CPU: &env.CPUMHz, MemoryMB: &env.MemoryMB}
	if c.Oversubscription && env.MemoryMB > c.options.MemoryReservationMB {
		task.Resources.MemoryMB, task.Resources.MemoryMaxMB = &c.options.MemoryReservationMB, &env.MemoryMB
	}
	return task
}

// encode is for values that JSON can always hold.
func encode[T fleet.Environment | link.Task | *api.Job | Presence | Lead](value T) string {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return string(text)
}
