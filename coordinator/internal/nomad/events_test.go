package nomad

import (
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"nereus/coordinator/internal/cause"
	"nereus/coordinator/internal/fleet"
)

const stream = `{}
{"Events": [{"Type": "JobRegistered", "Payload": {"Job": {"ID": "nereus-env-1/d", "Meta": {"nereus_ticket": "t"}, "ModifyIndex": 4}}},
            {"Type": "JobRegistered", "Payload": {"Job": {"ID": "nereus-env-1"}}}]}
{"Events": [{"Type": "PlanResult", "Payload": {"Allocation": {"ID": "a", "JobID": "nereus-env-1/d", "DesiredTransition": {"Migrate": true, "Reschedule": null}}}},
            {"Type": "JobDeregistered", "Payload": {"Job": {"ID": "nereus-env-1/d"}}}]}`

func TestReadEvents(t *testing.T) {
	var batches [][]Event
	require.ErrorIs(t, readEvents(strings.NewReader(stream), func(events []Event) { batches = append(batches, events) }), io.EOF)
	require.Equal(t, [][]Event{
		{},
		{{Slot: &fleet.Job{ID: "nereus-env-1/d", Ticket: "t", ModifyIndex: 4}}, {Reread: "nereus-env-1"}},
		{{Allocation: &cause.Allocation{ID: "a", JobID: "nereus-env-1/d", DesiredTransition: cause.Transition{Migrate: true}}}, {Reread: "nereus-env-1/d"}},
	}, batches)
}

func FuzzEvents(f *testing.F) {
	f.Add(stream)
	f.Add(`{"Events": [{"Payload": {"Node": {"ID": "n", "ModifyIndex": 1, "LastDrain": {}}}}, {}]}`)
	f.Fuzz(func(t *testing.T, text string) {
		state := fleet.New(fleet.Settings{NodeGrace: time.Minute, PlacementTimeout: time.Minute}, time.Now())
		state.Lead(fleet.TermWithoutLock, time.Now().Add(time.Hour))
		state.Listed(state.Mark(), fleet.Listing{}, func() {})
		require.Error(t, readEvents(strings.NewReader(text), func(events []Event) {
			for _, event := range events {
				event.Apply(state)
			}
			state.Step()
		}))
		require.Empty(t, state.Pools(), "only a read may create an environment")
	})
}
