package nomad

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/internal/fleet"
)

var (
	python  = fleet.Environment{ID: 7, Image: "python:3", PoolSize: 2, MaxPoolSize: 9, CPUMHz: 20, MemoryMB: 512, Network: true, Ports: []int{80}, Runtime: "runsc"}
	options = Options{MemoryReservationMB: 32, DiskLimitMB: 1024, Ceilings: fleet.Ceilings{Processes: 1000, DiskMB: 2000}, NodeGrace: 5 * time.Minute}
)

func TestMemoryIsNeverSilentlyLessThanTheLimit(t *testing.T) {
	job, definition := Cluster{Oversubscription: true, options: options}.job(python)
	require.Equal(t, &api.Resources{CPU: new(20), MemoryMB: new(32), MemoryMaxMB: new(512)}, job.TaskGroups[0].Tasks[0].Resources)
	require.Empty(t, definition.Notice)

	off := Cluster{options: options}
	require.False(t, off.Current(definition))
	job, definition = off.job(python)
	require.Equal(t, &api.Resources{CPU: new(20), MemoryMB: new(512)}, job.TaskGroups[0].Tasks[0].Resources)
	require.Contains(t, definition.Notice, "reserves its whole limit of 512 MB")
}

func TestOnlyWhatShapesARunnerChangesTheRevision(t *testing.T) {
	revision := func(change func(*fleet.Environment)) string {
		env := python
		change(&env)
		_, definition := Cluster{options: options}.job(env)
		return definition.Revision
	}
	same := revision(func(*fleet.Environment) {})
	require.Equal(t, same, revision(func(e *fleet.Environment) { e.PoolSize, e.MaxPoolSize = 50, 0 }))
	for name, change := range map[string]func(*fleet.Environment){
		"image": func(e *fleet.Environment) { e.Image = "ruby" }, "cpu": func(e *fleet.Environment) { e.CPUMHz++ },
		"memory": func(e *fleet.Environment) { e.MemoryMB++ }, "network": func(e *fleet.Environment) { e.Network = false },
		"ports": func(e *fleet.Environment) { e.Ports = nil }, "runtime": func(e *fleet.Environment) { e.Runtime = "" },
		"processes": func(e *fleet.Environment) { e.Processes = 9 }, "disk": func(e *fleet.Environment) { e.DiskMB = 9 },
	} {
		require.NotEqual(t, same, revision(change), name)
	}
}

func TestAnEnvironmentsUserIsKeptFromThoseWhoWouldIgnoreIt(t *testing.T) {
	plain, _ := Cluster{options: options}.job(fleet.Environment{ID: 1})
	require.NotContains(t, encode(plain), "user", "a released driver would refuse the field")

	job, definition := Cluster{options: options}.job(fleet.Environment{ID: 1, User: "node", DiskMB: 5})
	require.Equal(t, "3", job.Meta[formatKey])
	require.Contains(t, job.Constraints, api.NewConstraint("${attr.driver.nereus.runner_user}", "=", "true"))
	var stored jobRecord
	require.NoError(t, json.Unmarshal([]byte(encode(job)), &stored))
	require.Equal(t, definition, stored.definition(1))
}

func TestAnEnvironmentsLimitsGoBeforeDefaultsAndStayUnderCeilings(t *testing.T) {
	template := &api.Job{TaskGroups: []*api.TaskGroup{{Tasks: []*api.Task{api.NewTask("t", "nereus").SetConfig("pids_limit", 128)}}}}
	for _, tc := range []struct {
		processes, diskMB, wantPids, wantDiskMB int
		format, notice                          string
	}{
		{0, 0, 128, 1024, "1", ""},
		{1, 0, 33, 1024, "2", ""},
		{0, 5, 128, 5, "2", ""},
		{1000, 2000, 1032, 2000, "2", ""},
		{1001, 2001, 1032, 2000, "2", "processLimit is 1001, and runners get the ceiling of 1000; diskLimit is 2001 MB, and runners get the ceiling of 2000 MB"},
	} {
		env := fleet.Environment{ID: 1, Processes: tc.processes, DiskMB: tc.diskMB}
		job, definition := Cluster{template: template, options: options}.job(env)
		config := job.TaskGroups[0].Tasks[0].Config
		require.Equal(t, tc.wantPids, config["pids_limit"])
		require.Equal(t, []runnerBlock{{Environment: 1, DiskLimitMB: tc.wantDiskMB}}, config["runner"])
		require.Equal(t, tc.format, job.Meta[formatKey])
		require.Equal(t, tc.notice, definition.Notice)

		var stored jobRecord
		require.NoError(t, json.Unmarshal([]byte(encode(job)), &stored))
		require.Equal(t, definition, stored.definition(1), "what was asked for is stored, whatever the ceilings")
	}
}

func TestOnlySlotsWithoutANetworkStayOpen(t *testing.T) {
	for network, want := range map[bool]map[string]string{false: {"NEREUS_REFILL": "true"}, true: nil} {
		job, _ := Cluster{options: options}.job(fleet.Environment{Network: network})
		require.Equal(t, want, job.TaskGroups[0].Tasks[0].Env)
	}
}

func TestATemplateCannotOverrideTheEnvironment(t *testing.T) {
	onLinux := api.NewConstraint("${attr.kernel.name}", "=", "linux")
	template := &api.Job{NodePool: new("runners"), Priority: new(70), TaskGroups: []*api.TaskGroup{
		{Name: new("config"), Tasks: []*api.Task{api.NewTask("config", "exec").SetConfig("command", "true")}},
		{Name: new("default-group"), Constraints: []*api.Constraint{onLinux}, Tasks: []*api.Task{
			api.NewTask("t", "docker").SetConfig("image", "other").SetConfig("command", "sleep").SetConfig("runtime", "runsc"),
		}},
	}}
	job, _ := Cluster{template: template, options: options}.job(fleet.Environment{ID: 1, Image: "python:3"})
	require.Equal(t, "runners", *job.NodePool)
	require.Equal(t, 70, *job.Priority)
	require.Equal(t, []*api.Constraint{onLinux}, job.TaskGroups[0].Constraints)
	config := job.TaskGroups[0].Tasks[0].Config
	require.Equal(t, "python:3", config["image"])
	require.Equal(t, "runsc", config["runtime"])
	require.NotContains(t, config, "command")
}

// storedInFormat1 must stay as it is: every later release has to open it.
const storedInFormat1 = `{"ID": "nereus-env-7", "CreateIndex": 5, "JobModifyIndex": 8, "Meta": {
	"nereus_format": "1", "nereus_revision": "0123456789abcdef", "nereus_environment":
	"{\"id\":7,\"image\":\"python:3\",\"poolSize\":2,\"maxPoolSize\":9,\"cpuMHz\":20,\"memoryMB\":512,\"network\":true,\"ports\":[80],\"runtime\":\"runsc\"}"}}`

func TestAStoredEnvironmentOpens(t *testing.T) {
	var stored jobRecord
	require.NoError(t, json.Unmarshal([]byte(storedInFormat1), &stored))
	require.Equal(t, fleet.Definition{Environment: python, Revision: "0123456789abcdef", CreateIndex: 5, JobModifyIndex: 8}, stored.definition(7))
	require.Equal(t, stored.Meta.Environment, encode(python), "without limits of its own, it is stored as before")

	stopped, newer, damaged := stored, stored, stored
	stopped.Stop, newer.Meta.Format, damaged.Meta.Environment = true, "4", "{"
	require.Contains(t, stopped.definition(7).Halted, "was stopped")
	require.Contains(t, newer.definition(7).Halted, `the format "4"`)
	require.Contains(t, damaged.definition(7).Halted, "damaged")
}
