package fleet

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"nereus/shared/link"
)

// restartWithRunners leaves a claimed runner on each node, and restarts with a list and no link.
func restartWithRunners(t *testing.T) (s *scene, onA, onB link.Task) {
	s = newScene(t, Environment{ID: 1, PoolSize: 2})
	dispatches := only[Dispatch](s.Step())
	onA, onB = s.place(s.accept(dispatches[0]), "a"), s.place(s.accept(dispatches[1]), "b")
	for _, runner := range []*link.Task{&onA, &onB} {
		runner.State, runner.Lease = link.Claimed, &link.Lease{Confirmed: true}
	}
	s.setHealthy(0, true)
	s.setHealthy(1, true)
	s.restart("second")
	s.list()
	s.Step()
	return s, onA, onB
}

func (s *scene) setHealthy(node int, healthy bool) {
	n := &s.nomad.Nodes[node]
	n.Drivers.Nereus.Healthy = healthy
	n.ModifyIndex++
	s.NodeChanged(*n)
}

func (s *scene) lossesAfter(length time.Duration) (runners []string) {
	s.Step()
	s.wait(length)
	for _, loss := range only[RecordLoss](s.Step()) {
		runners = append(runners, loss.Runner.ID)
	}
	return runners
}

func TestCountsAreIncompleteUntilEveryNodeWithSlotsHasLinked(t *testing.T) {
	s, onA, onB := restartWithRunners(t)
	require.ErrorIs(t, s.Incomplete(), ErrNodeUnreachable)
	require.Equal(t, 2, s.shown(1).Uncounted)

	s.link("a", onA)
	s.Step()
	require.ErrorIs(t, s.Incomplete(), ErrNodeUnreachable)
	require.Equal(t, 1, s.shown(1).Uncounted)
	require.Contains(t, s.shown(1).Problem, "not counted")

	s.link("b", onB)
	s.Step()
	require.NoError(t, s.Incomplete())
	require.Equal(t, 2, s.shown(1).Used)
	require.Empty(t, s.shown(1).Problem)

	s.Unlinked("driver-b")
	s.Step()
	require.NoError(t, s.Incomplete(), "a node that has reported once stays counted")

	s.restart("third")
	require.ErrorIs(t, s.Incomplete(), ErrNomadUnreachable)
}

func TestNoLossIsDeclaredForAnHourWhileNoDriverCanLink(t *testing.T) {
	s, onA, onB := restartWithRunners(t)
	require.Empty(t, s.lossesAfter(time.Hour-1))
	const why = "no driver has linked since the coordinator started"
	require.Contains(t, s.LinkProblem(), why)
	require.Contains(t, s.LinkProblem(), "2026-01-01 01:00:00 UTC")
	require.ErrorContains(t, s.Uncertainty(), why)
	require.ErrorContains(t, s.Incomplete(), why)
	require.Contains(t, s.shown(1).Problem, why)
	require.ElementsMatch(t, []string{onA.ID, onB.ID}, s.lossesAfter(1))
}

func TestTheFirstLinkStartsTheGraceOfTheOtherNodes(t *testing.T) {
	s, onA, onB := restartWithRunners(t)
	require.Empty(t, s.lossesAfter(30*time.Minute))
	s.link("a", onA)
	s.Step()
	require.Empty(t, s.LinkProblem())
	require.Empty(t, s.lossesAfter(5*time.Minute-1))
	require.Equal(t, []string{onB.ID}, s.lossesAfter(1))
}

func TestANodeThatNomadSeesFailGetsOnlyTheGrace(t *testing.T) {
	s, _, onB := restartWithRunners(t)
	require.Empty(t, s.lossesAfter(30*time.Minute))
	s.setHealthy(0, false) // as while its agent restarts with the right secret
	s.setHealthy(1, false)
	require.Empty(t, s.lossesAfter(5*time.Minute-1))
	s.setHealthy(0, true)
	require.Equal(t, []string{onB.ID}, s.lossesAfter(1))
}

func TestADriverIsForgottenWithItsNode(t *testing.T) {
	s := newScene(t, Environment{ID: 1})
	s.Unlinked("driver-a")
	s.Unlinked("driver-b")
	s.nomad.Nodes = s.nomad.Nodes[:1]
	s.list()
	s.Step()
	s.wait(time.Hour - 1)
	s.Step()
	require.Contains(t, s.drivers, "driver-b", "its endings are within the retention time")
	s.wait(1)
	s.Step()
	require.Contains(t, s.drivers, "driver-a", "Nomad still has its node")
	require.NotContains(t, s.drivers, "driver-b")
}
