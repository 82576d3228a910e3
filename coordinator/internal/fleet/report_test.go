package fleet

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"nereus/shared/link"
	"nereus/shared/verdict"
)

func (s *scene) ending(id string, revision int) link.Task {
	return link.Task{
		ID: id, Revision: uint64(revision), State: link.Ended, Settled: true, JobID: id,
		Verdict: new(s.because(verdict.Completed, "it was done")),
	}
}

func TestAnEndingIsAnnouncedOnceHoweverManyFollow(t *testing.T) {
	s := newScene(t)
	reported, answered := s.ending("reported", 1), s.ending("answered", 2)
	s.Reported("driver-a", link.Report{Task: &reported})
	s.TaskReported("driver-a", answered) // the link breaks before its report
	require.Len(t, only[Announce](s.Step()), 2)
	s.Unlinked("driver-a")
	for i := range maxEndings {
		s.Reported("driver-b", link.Report{Task: new(s.ending(fmt.Sprint(i), i+1))})
	}
	require.Len(t, only[Announce](s.Step()), maxEndings)
	_, held := s.Task(reported.ID)
	require.False(t, held)

	missed := s.ending("missed", 3)
	s.link("a", reported, answered, missed)
	require.Equal(t, []Action{Announce{Task: missed}}, s.Step())
}

func TestExecutionsAreAnnouncedLateAndOnce(t *testing.T) {
	s := newScene(t, Environment{ID: 1, PoolSize: 1})
	runner := s.fill(s.Step())[0]
	report := func(driverID, id string, revision uint64) []Announce {
		s.Reported(driverID, link.Report{Execution: &link.Execution{
			ID: id, RunnerID: runner.ID, Revision: revision, Verdict: &verdict.Verdict{Reason: verdict.Exited},
		}})
		return only[Announce](s.Step())
	}
	require.Equal(t, "first", report("driver-a", "first", 7)[0].Execution.ID)
	s.Unlinked("driver-a")
	s.wait(time.Second)
	require.Equal(t, &link.Resume{After: link.Revisions{Execution: 7}, Within: time.Second}, s.Resume("driver-a"))

	s.link("a", runner)
	require.Empty(t, report("driver-a", "first", 8), "a driver that crashed reports it again")
	require.Empty(t, report("driver-b", "forged", 9))
	require.Len(t, report("driver-a", "second", 9), 1)

	s.Reported("driver-a", link.Report{Gap: true})
	require.Equal(t, []Action{Gap{}}, s.Step())
}

func TestALinkOfADriverThatCannotResumeMarksAGap(t *testing.T) {
	s := newScene(t, Environment{ID: 1, PoolSize: 1})
	runner, released := s.fill(s.Step())[0], link.Peer{DriverID: "driver-a", Version: 1}
	s.Linked(released, link.Snapshot{Tasks: []link.Task{runner}})
	require.Empty(t, only[Gap](s.Step()), "nothing can have run in an idle runner")

	runner.State, runner.Lease = link.Claimed, &link.Lease{Confirmed: true}
	s.link("a", runner)
	require.Empty(t, only[Gap](s.Step()))
	s.Linked(released, link.Snapshot{Tasks: []link.Task{runner}})
	one[Gap](s, s.Step())
}
