package cli

import (
	"bytes"
	"encoding/json"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"nereus/coordinator/internal/replay"
)

func TestTaskStatesAloneGiveTheVerdictsOfTheirAllocations(t *testing.T) {
	stream, err := os.ReadFile("testdata/endings.jsonl")
	require.NoError(t, err)
	var states bytes.Buffer // what `jq .Payload.Allocation.TaskStates` prints
	for line := range bytes.Lines(stream) {
		var event struct {
			Payload struct {
				Allocation struct{ TaskStates json.RawMessage }
			}
		}
		require.NoError(t, json.Unmarshal(line, &event))
		if found := event.Payload.Allocation.TaskStates; found != nil {
			require.NoError(t, json.Indent(&states, found, "", "  "))
		}
	}
	outcomes := func(input string) []replay.Outcome {
		got, stderr, code := nereus(t, input, "why", "--json", "-f", "-")
		require.Equal(t, []any{"", 0}, []any{stderr, code})
		var explanation replay.Explanation
		require.NoError(t, json.Unmarshal([]byte(got), &explanation))
		return explanation.Outcomes
	}
	require.Equal(t, outcomes(string(stream)), outcomes(states.String()))

	got, _, _ := nereus(t, states.String(), "why", "-f", "-")
	require.Regexp(t, `(?s)tasks without their allocation:\n.*stdin:\d+ +main +oom_killed.*cannot show:\n- Some tasks came without`, got)
	_, stderr, code := nereus(t, states.String(), "why", "-f", "-", "39a19ef7")
	require.Equal(t, 1, code)
	require.Contains(t, stderr, `none is known to belong to "39a19ef7"`)
}
