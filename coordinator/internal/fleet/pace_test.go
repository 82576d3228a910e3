package fleet

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"nereus/shared/link"
	"nereus/shared/verdict"
)

func TestAPlainTaskIsNoSlotsRunner(t *testing.T) {
	s := newScene(t, Environment{ID: 1})
	job := s.accept(Dispatch{Environment: 1})
	plain := s.place(job, "a")
	plain.Runner, plain.State = false, link.Running
	s.TaskReported("driver-a", plain)
	require.Equal(t, []Action{Purge{job.ID}}, s.Step(), "the job goes like any other that only looks like a slot")
}

func TestAnOperationWithoutEffectIsRepeatedEverMoreRarely(t *testing.T) {
	for name, provoke := range map[string]func(*scene, link.Task) link.Task{
		"retire": func(s *scene, runner link.Task) link.Task {
			s.Defined(s.Mark(), 1, &Definition{Environment: Environment{ID: 1}, Revision: "r1", CreateIndex: 2, JobModifyIndex: 3})
			return runner
		},
		"end": func(s *scene, runner link.Task) link.Task {
			s.Defined(s.Mark(), 1, nil)
			return runner
		},
		"confirm": func(s *scene, _ link.Task) link.Task {
			s.Claim(Claim{ID: "c", Environment: 1})
			runner := s.grant(one[Ask](s, s.Step()))
			s.Delivered(runner.ID, true)
			return runner
		},
		"settle": func(s *scene, runner link.Task) link.Task {
			runner.Revision, runner.State, runner.Verdict = 2, link.Ended, &verdict.Verdict{Reason: verdict.Stopped, Time: s.now}
			s.TaskReported("driver-a", runner)
			s.Inquired(one[Inquire](s, s.Step()), nil, nil, nil)
			return runner
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, Environment{ID: 1, PoolSize: 1})
			unchanged := provoke(s, s.fill(s.Step())[0])
			for _, pause := range []time.Duration{1, 2, 4, 8, 16, 32, 60, 60} {
				s.Answered(one[Ask](s, s.Step()), unchanged, nil)
				s.wait(pause*time.Second - 1)
				require.Empty(t, only[Ask](s.Step()))
				s.wait(1)
			}
		})
	}
}

func TestADispatchThatNamesNoNewSlotIsRepeatedAfterAPause(t *testing.T) {
	s := newScene(t, Environment{ID: 1, PoolSize: 1})
	s.Dispatched(one[Dispatch](s, s.Step()), "", nil)
	require.Empty(t, s.Step())
	s.wait(retryDelay)
	one[Dispatch](s, s.Step())
}

func TestARefusedVerdictIsWrittenAgain(t *testing.T) {
	s := newScene(t, Environment{ID: 1, PoolSize: 1})
	s.fill(s.Step())
	s.Claim(Claim{ID: "c", Environment: 1})
	s.grant(one[Ask](s, s.Step()))
	s.Unlinked("driver-a")
	s.wait(5 * time.Minute)
	for _, pause := range []time.Duration{1, 2, 4} {
		s.LossRecorded(one[RecordLoss](s, s.Step()), ErrNomadRefused)
		s.wait(pause*time.Second - 1)
		require.Empty(t, s.Step(), "its slot must stay meanwhile")
		s.wait(1)
	}
}

// Nomad places a slot at once, and the node finishes five starts a second.
func TestABurstStartsFewMoreRunnersThanItUses(t *testing.T) {
	s := newScene(t, Environment{ID: 1, PoolSize: 5})
	s.Unlinked("driver-b")
	s.fill(s.Step())
	for i := range 500 {
		s.Claim(Claim{ID: fmt.Sprint(i), Environment: 1})
	}
	var starting []link.Task
	started, served := 5, 0
	for range 100 {
		for actions := s.Step(); len(actions) > 0; actions = s.Step() {
			for _, d := range only[Dispatch](actions) {
				starting = append(starting, s.place(s.accept(d), "a"))
				started++
			}
			for _, ask := range only[Ask](actions) {
				if _, isClaim := ask.Request.(link.Claim); isClaim {
					s.grant(ask)
					served++
				}
			}
		}
		s.wait(200 * time.Millisecond)
		if len(starting) > 0 {
			s.TaskReported("driver-a", starting[0])
			starting = starting[1:]
		}
	}
	require.Equal(t, 5+50, served, "the node must never be without work while claims wait")
	require.LessOrEqual(t, started-served-5, 1, "runners that were started in vain")
}
