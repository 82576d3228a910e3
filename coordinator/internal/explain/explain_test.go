package explain

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"nereus/coordinator/internal/cause"
	"nereus/coordinator/internal/control"
	"nereus/coordinator/internal/fleet"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

func TestWhatHappensToASlotLaterIsNotItsRunners(t *testing.T) {
	at := func(second int64) int64 { return time.Unix(second, 0).UnixNano() }
	released := verdict.New(verdict.Released, verdict.FromDriver, time.Unix(5, 0), "released")
	runner := link.Task{ID: "r", Runner: true, Name: "runner", AllocID: "a", JobID: "j", Verdict: &released}
	for _, tc := range []struct {
		id      string
		details cause.EventDetails
		want    []string
	}{
		{"r", cause.EventDetails{Slot: "open"}, []string{"Driver"}},
		{"r", cause.EventDetails{RunnerID: "after a restart"}, []string{"Driver"}},
		{"r", cause.EventDetails{RunnerID: "r"}, []string{"Driver", "Killing"}},
		{"a", cause.EventDetails{Slot: "open"}, []string{"Driver", "Killing"}},
		{"j", cause.EventDetails{Slot: "open"}, []string{"Driver", "Killing"}},
	} {
		events := []cause.TaskEvent{{Type: "Driver", Time: at(2), Details: tc.details}, {Type: "Killing", Time: at(9)}}
		allocation := cause.Allocation{ID: "a", CreateTime: at(1), TaskStates: map[string]cause.TaskState{"runner": {Events: events}}}
		e := explanationOf(tc.id, []control.Record{{Entry: fleet.Entry{Task: runner}}}, []cause.Allocation{allocation})
		var got []string
		for _, fact := range e.Timeline[1:] { // after the placement
			if fact.Source == verdict.FromNomad {
				got = append(got, fact.Fact)
			}
		}
		require.Equal(t, tc.want, got, "%+v", tc)
		require.Equal(t, &released, e.Verdict)
	}
}
