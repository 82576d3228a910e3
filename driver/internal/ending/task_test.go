package ending

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/driver/internal/cgroup"
	"nereus/driver/internal/journal"
)

var noon = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

func exit(code int) *Exit { return &Exit{Code: code, Time: noon} }

func before(d time.Duration) time.Time { return noon.Add(-d) }

func TestOfTask(t *testing.T) {
	const earlier = ": earlier, the kernel killed 1 process of the task, because the memory limit of 30 MB was reached"
	oneKill := cgroup.Memory{Kills: 1, LastKill: noon, Complete: true}
	oldKill := cgroup.Memory{Kills: 1, LastKill: before(time.Minute), Complete: true}
	flagged := &Exit{Code: 137, Time: noon, OOMFlag: true}
	const ownLimit = "oom_killed: the memory limit of 30 MB was reached"
	const inferred = "oom_killed (inferred): the memory limit of 30 MB was reached"
	const missed = "killed_externally (inferred): the supervisor has ended, most likely by a signal from outside its container"
	const shutDown = "node_rebooted: the node was shutting down"
	direct := func(facts Task) Task { facts.Runner, facts.Direct = true, true; return facts }
	afterSighting := func(kills uint64, sighting journal.KillSighting) Task {
		memory := oneKill
		memory.Kills, memory.Complete = kills, true
		return Task{Exit: exit(137), Memory: memory, JudgedKills: kills, Sightings: []journal.KillSighting{sighting}}
	}
	for _, tc := range []struct {
		name  string
		facts Task
		want  string
	}{
		{"exit 0", Task{Exit: exit(0)}, "completed"},
		{"exit 3", Task{Exit: exit(3)}, "failed 3"},
		{"exit 137 alone proves nothing", Task{Exit: exit(137)}, "failed 137"},

		{"a kill for memory", Task{Exit: exit(137), Memory: oneKill}, ownLimit},
		{"exit 137 long after a child's kill", Task{Exit: exit(137), Memory: oldKill}, inferred},
		{"a child's kill that it survived", Task{Exit: &Exit{Time: noon, OOMFlag: true}, Memory: oneKill}, "completed" + earlier},
		{
			"a kill under its own limit", Task{Exit: exit(137), Memory: cgroup.Memory{Kills: 1, LastKill: noon, Shortage: true}},
			"oom_killed: the node ran short of memory; the limit of 30 MB was not reached",
		},
		{"Docker's flag where the counter is lost", Task{Exit: flagged}, "oom_killed"},
		{"the counter overrules Docker's flag", Task{Exit: flagged, Memory: cgroup.Memory{Complete: true}}, "failed 137"},

		{"a stop", Task{Exit: exit(137), StopAsked: before(time.Second), StopLapses: noon.Add(time.Minute), Memory: oneKill}, "stopped" + earlier},
		{"a stop that came too late", Task{Exit: exit(3), StopAsked: noon.Add(time.Second), StopLapses: noon.Add(time.Minute)}, "failed 3"},
		{"a stop that was never carried out", Task{Exit: exit(3), StopAsked: before(time.Hour), StopLapses: before(time.Minute)}, "failed 3"},
		{"Nomad's own signal", Task{Exit: exit(137), Kills: []Kill{{9, noon}}, Signalled: []int{9}}, "failed 137"},

		{"Docker's stop at a shutdown", Task{Exit: exit(0), Kills: []Kill{{15, noon}}, EngineDown: noon, Shutdown: cgroup.StoppingServices}, shutDown},
		{"the same, while Docker still listens", Task{Exit: exit(0), Kills: []Kill{{15, noon}}, Shutdown: cgroup.StoppingServices}, shutDown},
		{"its network's end at a shutdown", direct(Task{Exit: exit(137), Lost: errors.New("gone"), EngineDown: noon, Shutdown: cgroup.StoppingServices}), shutDown},
		{"a drain at a shutdown", Task{Exit: exit(0), StopAsked: noon, StopLapses: noon.Add(time.Minute), Shutdown: cgroup.KillingTask}, "stopped"},
		{"its own end during a shutdown", Task{Exit: exit(0), Shutdown: cgroup.StoppingServices}, "completed"},
		{"a kill for memory during a shutdown", Task{Exit: exit(137), Memory: oneKill, Shutdown: cgroup.KillingTask}, ownLimit},
		{"systemd's last signal to a runner", direct(Task{Exit: exit(0), Shutdown: cgroup.KillingTask}), shutDown},
		{"a clean exit on systemd's signal", Task{Exit: exit(0), Shutdown: cgroup.KillingTask}, "node_rebooted (inferred): the node was shutting down"},

		{"docker kill", Task{Exit: exit(137), Kills: []Kill{{9, noon}}}, "killed_externally"},
		{"docker kill after a child's kill", Task{Exit: exit(137), Kills: []Kill{{9, noon}}, Memory: oldKill}, "killed_externally" + earlier},
		{"docker stop, obeyed", Task{Exit: exit(0), Kills: []Kill{{15, before(time.Second)}}}, "killed_externally"},
		{"a reload signal", Task{Exit: exit(1), Kills: []Kill{{1, before(time.Second)}}}, "failed 1"},
		{"a SIGTERM that it ignored long ago", Task{Exit: exit(0), Kills: []Kill{{15, before(time.Hour)}}}, "completed"},
		{"removed unseen", Task{Removed: true}, "killed_externally"},

		{"the engine's shutdown", Task{Exit: exit(0), Kills: []Kill{{15, noon}}, EngineDown: noon}, "engine_restarted"},
		{"the engine's return after a crash", Task{Exit: exit(255), EngineDown: before(time.Second), Memory: oldKill}, "engine_restarted" + earlier},
		{"an exit just before the engine's return", Task{Exit: exit(0), EngineDown: noon.Add(time.Second)}, "engine_restarted (inferred)"},
		{"a signal long before the engine's return", Task{Exit: exit(143), EngineDown: noon.Add(time.Hour)}, "engine_restarted (inferred)"},
		{"an own exit long before the engine's return", Task{Exit: exit(3), EngineDown: noon.Add(time.Hour)}, "failed 3"},
		{"a reboot", Task{Rebooted: true}, "node_rebooted"},

		{"a supervisor that crashed", Task{Runner: true, Exit: exit(2)}, "failed 2: the supervisor exited"},
		{"a supervisor killed for memory", Task{Runner: true, Exit: exit(137), Memory: oneKill}, ownLimit},
		{"a supervisor killed along with a program", Task{Runner: true, Exit: exit(137), Memory: oneKill, JudgedKills: 1}, inferred},
		{"a supervisor that died long after a kill", Task{Runner: true, Exit: exit(137), Memory: oldKill}, inferred},
		{
			"a supervisor killed long after a program", Task{Runner: true, Exit: flagged, Memory: oldKill, JudgedKills: 1},
			"killed_externally (inferred): the supervisor was killed from outside its container",
		},

		{"a direct sandbox whose layers were removed", direct(Task{Exit: exit(137), Memory: oneKill, Lost: errors.New("no image")}), "killed_externally: no image"},
		{"a network that the engine took down", direct(Task{Exit: exit(137), Lost: errors.New("no network"), EngineDown: noon}), "engine_restarted"},
		{"a direct supervisor that crashed", direct(Task{Exit: exit(2)}), "failed 2: the supervisor exited"},
		{
			"a direct supervisor killed just after a program", direct(afterSighting(1, journal.KillSighting{UpTo: 1, Fatal: true})),
			"killed_externally (inferred): the supervisor was killed from outside its container",
		},
		{"the same with a second kill", direct(afterSighting(2, journal.KillSighting{UpTo: 2, Fatal: true})), inferred},
		{"the same with a kill that ended no program", direct(afterSighting(1, journal.KillSighting{UpTo: 1})), inferred},
		{"a missed exit", direct(Task{}), missed},
		{"a missed exit after a kill for memory", direct(Task{Memory: oneKill}), inferred},
		{"a missed exit after a kill that an execution explains", direct(Task{Memory: oldKill, JudgedKills: 1}), missed},
		{"a missed exit after Nomad's signal", direct(Task{Signalled: []int{15}}), "failed (inferred): the supervisor exited"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			tc.facts.Now, tc.facts.MemoryLimit = noon.Add(2*time.Hour), 30<<20
			v := OfTask(tc.facts)
			assert.Equal(t, tc.want, v.String())
			assert.Equal(t, v.Reason.Expected(), v.Expected)
			require.NotEmpty(t, v.Evidence)
			if tc.facts.Exit != nil {
				assert.Equal(t, &tc.facts.Exit.Code, v.ExitCode)
				assert.Equal(t, noon, v.Time)
			}
		})
	}
}
