package roster

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"nereus/driver/internal/journal"
	"nereus/driver/internal/spec"
	"nereus/shared/link"
	"nereus/shared/verdict"
	"nereus/shared/wire"
)

func runnerOf(slotID string, ordinal int) journal.Task {
	return journal.Task{
		Task:    link.Task{ID: "1-" + uuid.NewString(), State: link.Starting, Runner: true, AllocID: "alloc", JobID: "job", Created: time.Now()},
		NomadID: "alloc/runner/1", SlotID: slotID, Ordinal: ordinal,
	}
}

func openSlot(r *Roster) *Slot {
	return r.OpenSlot(journal.Slot{ID: "slot", Refill: spec.Task{ID: "alloc/runner/1", AllocID: "alloc", JobID: "job"}}, runnerOf("slot", 1))
}

func TestSlotHoldsOnlyItsLatestRunnerAgainstRetention(t *testing.T) {
	r, _ := open(t, t.TempDir(), roomy)
	s := openSlot(r)
	first := s.Latest()
	first.End(because(verdict.Released))
	second := s.Refill(runnerOf("slot", 2))
	second.End(because(verdict.Released))
	require.Equal(t, []*Entry{second}, r.Describe("alloc"))
	require.Equal(t, []*Entry{first}, r.Describe(first.Task().ID))

	r.Expire(time.Now().Add(2 * roomy.Age))
	require.Nil(t, r.Entry(first.Task().ID))
	require.Equal(t, []*Entry{second}, r.Describe("job"))
	closed, err := s.Close(Required)
	require.NoError(t, err)
	require.True(t, closed)
	require.Empty(t, r.Contents().Tasks)
	require.Empty(t, r.Contents().Slots)
}

func TestSlotStaysOpenIfItsClosingCannotBeWritten(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "missing")
	r, stop := open(t, dir, roomy)
	s := openSlot(r)
	s.Latest().End(because(verdict.Released))
	_, err := s.Close(Required)
	require.Equal(t, wire.Unavailable, wire.CodeOf(err))
	require.True(t, s.State().Open)

	require.NoError(t, os.Mkdir(dir, 0o700))
	stop()
	r, _ = open(t, dir, roomy)
	require.Len(t, r.OpenSlots(), 1)
}

// BenchmarkRunInARefill is all that the roster does for one run, beside 10,000 endings of the same slot. Each commit
// syncs twice.
func BenchmarkRunInARefill(b *testing.B) {
	const retained = 10_000
	r, _ := open(b, b.TempDir(), Retention{Age: time.Hour, Count: retained})
	s, ordinal := openSlot(r), 1
	run := func(durably bool) {
		ordinal++
		entry := s.Refill(runnerOf("slot", ordinal))
		entry.Ready()
		if durably {
			_, _, err := entry.Apply(link.Claim{Lease: link.Lease{ClaimID: "claim"}}, time.Now())
			require.NoError(b, err)
			entry.Use(time.Now())
		}
		put(b, entry, uuid.NewString(), wire.Ended)
		if durably {
			entry.End(because(verdict.Released))
		} else {
			_, _, _ = entry.update(Lazy, func(task *journal.Task) effect {
				task.State, task.Verdict, task.Settled = link.Ended, new(because(verdict.Released)), true
				return reported
			})
		}
	}
	for range retained {
		run(false)
	}
	run(true)
	written := func() (bytes float64) {
		text, err := os.ReadFile("/proc/self/io")
		require.NoError(b, err)
		_, err = fmt.Sscanf(string(text), "rchar: %f\nwchar: %f", &bytes, &bytes)
		require.NoError(b, err)
		return bytes
	}
	before := written()
	for b.Loop() {
		run(true)
	}
	b.ReportMetric((written()-before)/float64(b.N), "written-B/op")
}
