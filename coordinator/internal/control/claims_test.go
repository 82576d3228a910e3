package control_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/internal/fleet"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

var (
	plainClaim = fleet.Claim{Environment: python.ID}
	keyedClaim = fleet.Claim{Environment: python.ID, Key: "key", Digest: "request"}
)

// claimAtOnce returns the ids that were granted, sorted and without repeats.
func (s *scene) claimAtOnce(clients int, request fleet.Claim) []string {
	ids := make([]string, clients)
	var claims sync.WaitGroup
	for i := range ids {
		claims.Go(func() {
			runner, err := s.tryClaim(s.t.Context(), request)
			assert.NoError(s.t, err)
			ids[i] = runner.ID
		})
	}
	claims.Wait()
	s.pass(moment)
	slices.Sort(ids)
	return slices.Compact(ids)
}

func TestAClaimIsJournalledConfirmedAndReplaced(t *testing.T) {
	play(t, 1, func(t *testing.T, s *scene) {
		s.put(python)
		labels := link.Labels{"course": "go"}
		runner, err := s.tryClaim(t.Context(), fleet.Claim{Environment: python.ID, Inactivity: time.Minute, Labels: labels})
		require.NoError(t, err)
		s.pass(moment)

		lease := s.nodeOf(runner).Task(runner.ID).Lease
		require.Equal(t, link.Lease{
			Coordinator: s.Instance(), Inactivity: time.Minute, Labels: labels, Confirmed: true,
			ClaimID: lease.ClaimID, Granted: lease.Granted, LastActive: lease.LastActive,
		}, *lease)
		require.Equal(t, counts{idle: 2, used: 1}, s.counts())
	})
}

func TestClaimsAtOnceEachGetARunnerOfTheirOwn(t *testing.T) {
	play(t, 3, func(t *testing.T, s *scene) {
		s.put(python)
		require.Len(t, s.claimAtOnce(30, plainClaim), 30)
		require.Equal(t, counts{idle: 2, used: 30}, s.counts())
	})
}

func TestAClaimOfAnUnknownEnvironmentFailsAtOnce(t *testing.T) {
	play(t, 1, func(t *testing.T, s *scene) {
		began := time.Now()
		_, err := s.tryClaim(t.Context(), plainClaim)
		require.ErrorIs(t, err, fleet.ErrUnknownEnvironment)
		require.Zero(t, time.Since(began))
	})
}

func TestOnlyClaimsOfAnEnvironmentThatExistsAreCounted(t *testing.T) {
	play(t, 1, func(t *testing.T, s *scene) {
		var counted []int
		s.onClaim = func(claim fleet.Claim, _ time.Duration, _ error) { counted = append(counted, claim.Environment) }
		s.put(python)
		s.restart()
		claim := fleet.Claim{Environment: python.ID, Caller: owner.Name, MaxRunners: 1}
		_, err := s.tryClaim(t.Context(), claim)
		require.NoError(t, err)
		for _, claim.Environment = range []int{python.ID, python.ID + 1} {
			_, err = s.tryClaim(t.Context(), claim)
			require.ErrorIs(t, err, fleet.ErrMaxRunners)
		}
		require.Equal(t, []int{python.ID, python.ID}, counted)
	})
}

func TestWithoutNomadThePoolServesUntilAllItsSlotsAreUsed(t *testing.T) {
	play(t, 1, func(t *testing.T, s *scene) {
		s.put(python)
		s.takeNomadDown()
		first, second := s.claim(), s.claim()
		require.NoError(t, s.Release(s.request(), first.ID))
		third := s.claim()
		require.Equal(t, first.JobID, third.JobID)
		status := s.Status().Nomad
		require.Contains(t, status.Problem, "No cluster leader")
		require.Contains(t, status.StreamProblem, "No cluster leader")

		began := time.Now()
		_, err := s.tryClaim(t.Context(), plainClaim)
		require.ErrorIs(t, err, fleet.ErrOverload)
		require.ErrorContains(t, err, "No cluster leader")
		require.Equal(t, claimWait, time.Since(began))

		s.nomad.mend()
		s.pass(time.Minute)
		require.Equal(t, counts{idle: 2, used: 2}, s.counts())
		require.Contains(t, s.world.Slots(), second.JobID)
		require.Empty(t, s.Status().Nomad.Problem+s.Status().Nomad.StreamProblem)
	})
}

func TestAClaimMovesOnFromADriverThatRefusesIt(t *testing.T) {
	play(t, 2, func(t *testing.T, s *scene) {
		refusing, sound := s.world.Nodes[0], s.world.Nodes[1]
		onlyOne := python
		onlyOne.PoolSize = 1
		s.put(onlyOne) // so the oldest runner is on the first node
		s.put(python)
		refusing.Refuse(link.KindClaim)
		require.Equal(t, sound.Name, s.claim().NodeName)
		require.Equal(t, 1, refusing.Asked(link.KindClaim))
	})
}

func TestARunnerWhoseClientNeverHeardIsReleased(t *testing.T) {
	play(t, 1, func(t *testing.T, s *scene) {
		s.put(python)
		var runner link.Task
		broken := errors.New("broken pipe")
		require.ErrorIs(t, s.Claim(t.Context(), plainClaim, func(granted link.Task) error { runner = granted; return broken }), broken)
		s.pass(moment)
		require.Equal(t, verdict.Released, s.reasonOf(runner.ID))
		require.Equal(t, counts{idle: 2}, s.counts())
	})
}

func TestAClientThatLeavesTheQueueTakesNoRunner(t *testing.T) {
	play(t, 1, func(t *testing.T, s *scene) {
		_, err := s.tryPut(python)
		require.NoError(t, err)
		beforeAnyStart, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
		defer cancel()
		_, err = s.tryClaim(beforeAnyStart, plainClaim)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		s.pass(moment)
		require.Equal(t, counts{idle: 2}, s.counts())
	})
}

func TestStoppingAnswersTheClaimsThatWait(t *testing.T) {
	play(t, 1, func(t *testing.T, s *scene) {
		s.nomad.fail(noLeader, "PUT /v1/job/")
		s.put(python)
		time.AfterFunc(time.Second, s.stop)
		_, err := s.tryClaim(t.Context(), plainClaim)
		require.ErrorIs(t, err, fleet.ErrOverload)
		require.ErrorContains(t, err, "stopping")
	})
}

func TestOneKeyGetsOneRunnerAtOnceAndAfterARestart(t *testing.T) {
	play(t, 2, func(t *testing.T, s *scene) {
		s.put(python)
		first := s.claimAtOnce(8, keyedClaim)
		require.Len(t, first, 1)

		s.restart()
		require.Equal(t, first, s.claimAtOnce(8, keyedClaim))
		require.Equal(t, counts{idle: 2, used: 1}, s.counts())

		another := keyedClaim
		another.Digest = "another request"
		_, err := s.tryClaim(t.Context(), another)
		require.ErrorIs(t, err, fleet.ErrKeyReused)
	})
}

func TestARetryGetsTheRunnerThatWasBeingGrantedAsItsClientLeft(t *testing.T) {
	for refused, want := range map[bool]int{false: 1, true: 2} {
		play(t, 1, func(t *testing.T, s *scene) {
			s.put(python)
			node := s.world.Nodes[0]
			node.Delay(link.KindClaim, 100*time.Millisecond)
			if refused {
				node.Refuse(link.KindClaim)
			}
			impatient, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
			defer cancel()
			_, err := s.tryClaim(impatient, keyedClaim)
			require.ErrorIs(t, err, context.DeadlineExceeded)

			node.Mend()
			_, err = s.tryClaim(t.Context(), keyedClaim)
			require.NoError(t, err)
			s.pass(moment)
			require.Equal(t, want, node.Asked(link.KindClaim))
			require.Equal(t, counts{idle: 2, used: 1}, s.counts())
		})
	}
}

func TestAKeyGetsNoSecondRunnerWhileTheFirstMayBeOutOfReach(t *testing.T) {
	play(t, 2, func(t *testing.T, s *scene) {
		s.put(python)
		first, err := s.tryClaim(t.Context(), keyedClaim)
		require.NoError(t, err)
		s.pass(moment)
		s.nodeOf(first).Cut()
		s.restart()
		_, err = s.tryClaim(t.Context(), keyedClaim)
		require.ErrorIs(t, err, fleet.ErrNodeUnreachable)
	})
}
