package ending

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"nereus/driver/internal/cgroup"
	"nereus/driver/internal/journal"
	"nereus/shared/verdict"
	"nereus/shared/wire"
)

func TestKillsAreSharedOut(t *testing.T) {
	// An end has the kernel's count at the execution's start and end, and how long before its end that count last rose.
	type end struct {
		from, to     uint64
		code, signal int
		since        time.Duration
		want         string
	}
	const oom, inferred, later = "oom_killed", "oom_killed (inferred)", 3 * time.Second
	for name, ends := range map[string][]end{
		"a hog, then exit 137":       {{0, 1, 0, 9, 0, oom}, {0, 1, 137, 0, later, "exited 137"}},
		"a hog, then kill -9":        {{0, 1, 0, 9, 0, oom}, {0, 1, 0, 9, later, "signaled 9"}},
		"two deaths and one kill":    {{0, 1, 0, 9, 0, oom}, {0, 1, 0, 9, 0, "signaled 9 (inferred)"}},
		"two hogs":                   {{0, 2, 0, 9, 0, oom}, {0, 2, 0, 9, 0, oom}},
		"two exits and one kill":     {{0, 1, 137, 0, 0, inferred}, {0, 1, 137, 0, later, "exited 137 (inferred)"}},
		"exit 137, then a hog":       {{0, 1, 137, 0, 0, inferred}, {0, 1, 0, 9, 0, inferred}},
		"a survivor, then exit 137":  {{0, 1, 0, 0, 0, "exited 0"}, {0, 1, 137, 0, later, inferred}},
		"a survivor, then kill -9":   {{0, 1, 0, 0, 0, "exited 0"}, {0, 1, 0, 9, later, inferred}},
		"a hog before its start":     {{0, 1, 0, 9, 0, oom}, {1, 2, 137, 0, 0, oom}},
		"a hog that began before it": {{0, 2, 0, 9, 0, oom}, {1, 2, 137, 0, 0, "exited 137 (inferred)"}},
	} {
		t.Run(name, func(t *testing.T) {
			var sightings []journal.KillSighting
			for i, end := range ends {
				facts := Execution{
					Status:    wire.Status{OOMKills: end.from, ExitCode: end.code, Signal: end.signal, Started: noon, Ended: noon},
					Memory:    cgroup.Memory{Kills: end.to, LastKill: before(end.since)},
					Sightings: sightings, OthersRun: i < len(ends)-1,
				}
				v := OfExecution(facts)
				sightings, v.Cause = facts.SightingsAfter(v), ""
				require.Equal(t, end.want, v.String(), "ending %d", i)
			}
		})
	}
}

func TestKillsThatAreNoLongerToldApartProveNothing(t *testing.T) {
	facts := Execution{Status: wire.Status{Signal: 9, Started: noon, Ended: noon}}
	for kill := range uint64(3 * maxSightings) {
		facts.Status.OOMKills, facts.Memory.Kills = kill, kill+1
		v := OfExecution(facts)
		require.Equal(t, verdict.OOMKilled, v.Reason)
		require.False(t, v.Inferred)
		facts.Sightings = facts.SightingsAfter(v)
	}
	require.Len(t, facts.Sightings, maxSightings)
	facts.Status = wire.Status{ExitCode: 137, Started: noon, Ended: noon}
	require.True(t, OfExecution(facts).Inferred)
}
