package ending

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"nereus/driver/internal/cgroup"
	"nereus/shared/wire"
)

func TestOfStep(t *testing.T) {
	const tooMuch = "output_exceeded: its output and files passed the limit of 10 bytes"
	killed := wire.Status{Signal: 9, Kill: wire.KilledOnRequest}
	for _, tc := range []struct {
		name     string
		facts    Step
		want     string
		survived int
	}{
		{"at its limits", Step{Written: 10, CPU: time.Second - 1, WithSockets: 64 << 20}, "exited 0", 0},
		{"killed for its output", Step{Status: killed, Written: 11}, tooMuch, 0},
		{"too quick to be killed for its output", Step{Written: 11}, tooMuch, 0},
		{
			"killed for its sockets", Step{Status: killed, WithSockets: 64<<20 + 1},
			"oom_killed: its memory and its sockets' buffers passed the limit of 64 MB", 0,
		},
		{"too much to keep", Step{Status: killed, Unkept: "no room"}, "output_exceeded: no room", 0},
		{"too quick to be killed for its time", Step{CPU: time.Second}, "cpu_exceeded", 0},
		{"killed for its time after a child was for memory", Step{Status: killed, CPU: time.Second, Memory: cgroup.Memory{Kills: 2}}, "cpu_exceeded", 2},
		{
			"killed for memory just past its time", Step{Status: wire.Status{Signal: 9}, CPU: time.Second, Memory: cgroup.Memory{Kills: 1}},
			"oom_killed: the memory limit of 64 MB was reached", 0,
		},
	} {
		t.Run(tc.name, func(t *testing.T) {
			facts := tc.facts
			facts.MemoryLimit, facts.CPULimit, facts.WriteLimit = 64<<20, time.Second, 10
			facts.Status.Phase, facts.Status.Started, facts.Status.Ended = wire.Ended, time.Now(), time.Now()
			v := OfStep(facts)
			assert.Equal(t, tc.want, v.String())
			assert.Equal(t, tc.want == "exited 0", v.Expected)
			assert.Equal(t, tc.survived, v.SurvivedOOMKills)
		})
	}
}
