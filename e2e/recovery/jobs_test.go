package recovery_test

import (
	"fmt"
	"strings"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/shared/verdict"
)

const (
	// forever ends at once on SIGTERM, as a well-made service does.
	forever = "trap 'exit 0' TERM; sleep 1000 & wait"
	hog     = "exec tail /dev/zero"
)

// onCue makes a script wait for cue.
func onCue(script string) string { return "until [ -e /cue ]; do sleep 0.1; done; " + script }

// submit runs count plain tasks of 20 MB, which Nomad neither restarts nor replaces.
func (s scene) submit(id string, count int, config map[string]any) {
	s.T.Helper()
	task := nomad.NewTask("main", "nereus").Require(&nomad.Resources{CPU: new(20), MemoryMB: new(20)})
	task.Config, task.LogConfig = config, &nomad.LogConfig{Disabled: new(true), MaxFiles: new(1), MaxFileSizeMB: new(1)}
	group := nomad.NewTaskGroup("group", count).AddTask(task).RequireDisk(&nomad.EphemeralDisk{SizeMB: new(10)})
	group.RestartPolicy = &nomad.RestartPolicy{Attempts: new(0), Mode: new("fail")}
	group.ReschedulePolicy = &nomad.ReschedulePolicy{Attempts: new(0), Unlimited: new(false)}
	job := nomad.NewBatchJob(id, id, "global", 50).AddDatacenter("*").AddTaskGroup(group)
	_, _, err := s.API.Jobs().Register(job, nil)
	s.Must(err)
}

func shell(script string) map[string]any {
	return map[string]any{"image": cluster.ImageBusybox, "command": "sh", "args": []string{"-c", script}}
}

// run starts one plain task, and returns its container once Nomad knows that it runs.
func (s scene) run(id, script string) string {
	s.T.Helper()
	s.submit(id, 1, shell(script))
	return s.awaitRunning(id)
}

func (s scene) awaitRunning(id string) (container string) {
	s.T.Helper()
	s.Eventually(func(t *assert.CollectT) {
		require.Equal(t, "running", s.states(t, id, 1)[0].State)
		ids := s.containers(t, "nereus.job_id="+id)
		require.Len(t, ids, 1)
		container = ids[0]
	})
	return container
}

// cue lets a script go on, and waits for its container to stop.
func (s scene) cue(container string) {
	s.T.Helper()
	s.docker("cp", "/etc/passwd", container+":/cue")
	s.docker("wait", container)
}

func (s scene) states(t require.TestingT, id string, count int) (states []*nomad.TaskState) {
	allocations, _, err := s.API.Jobs().Allocations(id, true, nil)
	require.NoError(t, err)
	require.Len(t, allocations, count)
	for _, allocation := range allocations {
		require.NotNil(t, allocation.TaskStates["main"])
		states = append(states, allocation.TaskStates["main"])
	}
	return states
}

// verdicts waits for the end of a job's tasks, and checks that each ran once, and that Nomad's events and the
// coordinator give the same reason.
func (s scene) verdicts(id string, count int, reason verdict.Reason) (verdicts []verdict.Verdict) {
	s.T.Helper()
	var job client.Job
	var states []*nomad.TaskState
	s.Eventually(func(t *assert.CollectT) {
		states = s.states(t, id, count)
		for _, state := range states {
			require.Equal(t, "dead", state.State)
		}
		var err error
		job, err = s.Client.Job(s.Ctx, "", id)
		require.NoError(t, err)
		require.Len(t, job.Tasks, count)
		for _, task := range job.Tasks {
			require.NotNil(t, task.Verdict)
		}
	})
	for i, task := range job.Tasks {
		require.Equal(s.T, reason, task.Verdict.Reason, "%+v", *task.Verdict)
		verdicts = append(verdicts, *task.Verdict)
		events := story(states[i])
		assert.Equal(s.T, !reason.Expected(), states[i].Failed, events)
		if reason != verdict.StartFailed {
			assert.Equal(s.T, 1, strings.Count(events, "Started:"), events)
		}
		if reason != verdict.StartFailed && reason != verdict.Completed { // that event races with the task's end
			assert.Contains(s.T, events, reason)
		}
	}
	return verdicts
}

func (s scene) verdict(id string, reason verdict.Reason) verdict.Verdict {
	s.T.Helper()
	return s.verdicts(id, 1, reason)[0]
}

func story(state *nomad.TaskState) string {
	var lines strings.Builder
	for _, event := range state.Events {
		fmt.Fprintf(&lines, "%s: %s\n", event.Type, event.DisplayMessage)
	}
	return lines.String()
}

func (s scene) purge(id string) {
	_, _, err := s.API.Jobs().Deregister(id, true, nil)
	s.Must(err)
}
