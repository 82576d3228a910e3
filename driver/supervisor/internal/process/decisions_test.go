package process

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"nereus/driver/supervisor/internal/procfs"
)

func TestDescendants(t *testing.T) {
	table := []procfs.Process{
		{PID: 2, Parent: 1, Session: 2}, {PID: 3, Parent: 2, Session: 3}, // another family
		{PID: 4, Parent: 6, Session: 4}, {PID: 5, Parent: 1, Session: 5}, {PID: 6, Parent: 5, Session: 2},
		{PID: 7, Parent: 0, Session: 7}, // entered from outside
	}
	require.ElementsMatch(t, table[2:5], descendants(table, 1, sessions{2: true}))
	require.Equal(t, table[1:2], descendants(table, 2, nil))
	circle := []procfs.Process{{PID: 2, Parent: 3}, {PID: 3, Parent: 2}}
	require.ElementsMatch(t, circle, descendants(circle, 2, nil))
}

func TestFirstOrphanAfter(t *testing.T) {
	table := []procfs.Process{{PID: 300, Parent: 1}, {PID: 900, Parent: 300}, {PID: 950, Parent: 1}, {PID: 960, Parent: 1}}
	require.Equal(t, 950, firstOrphanAfter(table, 800))
	require.Equal(t, 300, firstOrphanAfter(table, 999), "the ids have started over")
	require.Zero(t, firstOrphanAfter(nil, 800))
}

func TestNextCheck(t *testing.T) {
	const ms = time.Millisecond
	for _, tc := range []struct {
		name   string
		limits Limits
		now    progress
		want   time.Duration
	}{
		{"young", Limits{}, progress{}, 10 * ms},
		{"old", Limits{}, progress{wall: time.Hour}, time.Second},
		{"large", Limits{}, progress{members: 200}, 200 * ms},
		{"near the time limit", Limits{Wall: time.Minute + ms}, progress{wall: time.Minute, members: 200}, ms},
		{"as if all cores were busy", Limits{CPU: time.Second}, progress{wall: time.Minute, cpu: 800 * ms}, 50 * ms},
		{"asleep just under the CPU limit", Limits{CPU: time.Second}, progress{wall: time.Minute, cpu: 999 * ms}, 10 * ms / 4},
	} {
		t.Run(tc.name, func(t *testing.T) { require.Equal(t, tc.want, nextCheck(tc.limits, tc.now, 4)) })
	}
}

func TestPeak(t *testing.T) {
	const mb = 1 << 20
	for _, tc := range []struct {
		name         string
		sample       sample
		exit         exit
		parentMemory int64
		want         int64
	}{
		{"a spike between samples", sample{private: mb, files: 3 * mb}, exit{PeakMemory: 53 * mb, Faulted: mb}, 3 * mb, 50 * mb},
		{"several processes", sample{private: 60 * mb}, exit{PeakMemory: 20 * mb, Faulted: mb}, 3 * mb, 60 * mb},
		{"the mark is the parent's", sample{}, exit{PeakMemory: 30 * mb, Faulted: mb}, 30 * mb, mb},
	} {
		t.Run(tc.name, func(t *testing.T) {
			var m meter
			m.addSample(tc.sample)
			m.addExit(tc.exit, tc.parentMemory)
			require.Equal(t, tc.want, m.peak())
		})
	}
}
