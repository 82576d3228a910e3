package lifecycle

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"nereus/shared/link"
	"nereus/shared/verdict"
	"nereus/shared/wire"
)

var noon = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

func because(reason verdict.Reason) verdict.Verdict {
	return verdict.New(reason, verdict.FromCoordinator, noon, "a fact")
}

func summary(task link.Task) string {
	switch {
	case task.Verdict != nil && task.Settled:
		return task.Verdict.String()
	case task.Verdict != nil:
		return task.Verdict.String() + "?"
	case task.Lease != nil && task.Lease.Confirmed:
		return task.Lease.ClaimID
	case task.Lease != nil:
		return task.Lease.ClaimID + "?"
	default:
		return string(task.State)
	}
}

// A question mark stands for a lease that is not confirmed or an ending that is not settled, and "-" for no change.
func TestEveryRequestInEveryState(t *testing.T) {
	states := []link.Task{
		{Runner: true, State: link.Starting},
		{Runner: true, State: link.Idle},
		{Runner: true, State: link.Claimed, Lease: &link.Lease{ClaimID: "old"}},
		{Runner: true, State: link.Claimed, Lease: &link.Lease{ClaimID: "old", Confirmed: true}},
		{State: link.Running},
		{Runner: true, State: link.Ended, Verdict: new(because(verdict.Stopped))},
		{Runner: true, State: link.Ended, Verdict: new(because(verdict.Failed)), Settled: true},
		{Runner: true, State: link.Ended, Verdict: new(because(verdict.NodeLost)), Settled: true},
	}
	for _, tc := range []struct {
		request wire.Message
		want    string
	}{
		{link.Claim{Lease: link.Lease{ClaimID: "new", Confirmed: true}}, "[- new? - - - - - -]"},
		{link.Admit{}, "[starting idle - - - - - -]"},
		{link.Amend{}, "[- - old - - - - -]"},
		{link.Amend{Inactivity: new(time.Minute)}, "[- - old old - - - -]"},
		{link.Retire{Verdict: because(verdict.Surplus)}, "[surplus surplus - - - - - -]"},
		{link.End{Verdict: because(verdict.Released)}, "[released released released released released gone gone gone]"},
		{link.End{Verdict: because(verdict.Released), UnlessConfirmed: true}, "[released released released - released gone gone gone]"},
		{link.End{Verdict: because(verdict.Stopped)}, "[stopped? stopped? stopped? stopped? stopped? gone gone gone]"},
		{link.Settle{Why: because(verdict.Drained)}, "[- - - - - drained - -]"},
		{link.Settle{Why: because(verdict.NodeLost), Override: true}, "[node_lost node_lost node_lost node_lost node_lost node_lost node_lost -]"},
	} {
		var got []string
		for _, before := range states {
			original, err := json.Marshal(before)
			require.NoError(t, err)
			task := before
			switch changed, err := Apply(&task, tc.request, noon); {
			case changed:
				require.NoError(t, err)
				require.Equal(t, task.Verdict != nil, task.State == link.Ended)
				got = append(got, summary(task))
			case err != nil:
				got = append(got, string(wire.CodeOf(err)))
			default:
				require.Equal(t, before, task)
				got = append(got, "-")
			}
			copied, err := json.Marshal(before)
			require.NoError(t, err)
			require.JSONEq(t, string(original), string(copied), "an earlier copy was changed")
		}
		require.Equal(t, tc.want, fmt.Sprint(got), "%+v", tc.request)
	}
}

func TestIncompleteRequestsAreInvalid(t *testing.T) {
	for _, request := range []wire.Message{
		link.Claim{}, link.Claim{Lease: link.Lease{ClaimID: "claim", Inactivity: -1}}, link.Retire{}, link.End{}, link.Settle{Override: true},
	} {
		task := link.Task{Runner: true, State: link.Idle}
		_, err := Apply(&task, request, noon)
		require.Equal(t, wire.Invalid, wire.CodeOf(err), "%+v", request)
		require.Equal(t, link.Idle, task.State)
	}
}

func TestARunnerIsAdmittedOnceByAdmitOrAClaim(t *testing.T) {
	asked, claimed := link.Task{Runner: true, State: link.Idle}, link.Task{Runner: true, State: link.Idle}
	require.True(t, Admit(&asked) && Claim(&claimed, link.Lease{ClaimID: "claim"}, noon))
	require.True(t, asked.Admitted && claimed.Admitted)
	require.False(t, Admit(&asked) || Admit(&claimed))
}

func TestARunnersLife(t *testing.T) {
	plain, runner := link.Task{State: link.Starting}, link.Task{State: link.Starting, Runner: true}
	require.True(t, Ready(&plain) && Ready(&runner))
	require.Equal(t, []link.State{link.Running, link.Idle}, []link.State{plain.State, runner.State})
	require.False(t, Ready(&runner) || Use(&runner, noon))

	later := noon.Add(time.Second)
	require.True(t, Claim(&runner, link.Lease{ClaimID: "claim", Inactivity: time.Minute}, noon) && Use(&runner, later))
	require.Equal(t, &link.Lease{ClaimID: "claim", Inactivity: time.Minute, Granted: noon, LastActive: later, Confirmed: true}, runner.Lease)

	require.True(t, End(&runner, because(verdict.Inactive)) && Override(&runner, because(verdict.NodeLost)))
	require.Equal(t, "on its node it ended as inactive", runner.Verdict.Evidence[2].Fact)
}
