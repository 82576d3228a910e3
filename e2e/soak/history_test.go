package soak

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"nereus/shared/verdict"
)

func TestJudge(t *testing.T) {
	at := func(seconds int64) time.Time { return time.Unix(seconds, 0) }
	ended := func(reason verdict.Reason, seconds int64) *verdict.Verdict {
		return &verdict.Verdict{Reason: reason, Expected: reason.Expected(), Time: at(seconds)}
	}
	faults := []Fault{
		{Began: at(100), Healed: at(110), Ends: verdict.Drained, NodeID: "drained"},
		{Began: at(200), Healed: at(210), BreaksStreams: true},
		{Began: at(300), Healed: at(300), Ends: verdict.KilledExternally, RunnerID: "second"},
		{Began: at(400), Healed: at(400), Ends: verdict.Stopped, Environment: 2},
	}
	for _, tc := range []struct {
		name          string
		change        func(*Session, *Execution)
		wrong, double int
	}{
		{"all is well", func(*Session, *Execution) {}, 0, 0},
		{"another verdict than earned", func(_ *Session, e *Execution) { e.Got = ended(verdict.OOMKilled, 0) }, 1, 0},
		{"a stream breaks by itself", func(_ *Session, e *Execution) { e.Got = nil }, 1, 0},
		{"a stream breaks with the coordinator", func(_ *Session, e *Execution) { e.Got, e.Ended = nil, at(205) }, 0, 0},
		{"cut off by a drain", func(s *Session, e *Execution) {
			e.Got, s.Final = new(ended(verdict.Stopped, 105).OfExecution()), ended(verdict.Drained, 105)
		}, 0, 0},
		{"cut off while its runner lived", func(_ *Session, e *Execution) { e.Got = new(ended(verdict.Stopped, 105).OfExecution()) }, 1, 0},
		{"drained long after the drain", func(s *Session, _ *Execution) { s.Final = ended(verdict.Drained, 150) }, 1, 0},
		{"drained on another node", func(s *Session, _ *Execution) { s.Final, s.NodeID = ended(verdict.Drained, 105), "other" }, 1, 0},
		{"ended with its environment", func(s *Session, _ *Execution) { s.Final, s.Environment = ended(verdict.Stopped, 401), 2 }, 0, 0},
		{"ended with another environment", func(s *Session, _ *Execution) { s.Final, s.Environment = ended(verdict.Stopped, 401), 1 }, 1, 0},
		{"released by nobody", func(s *Session, _ *Execution) { s.Released = false }, 1, 0},
		{"a verdict changes", func(s *Session, _ *Execution) { s.Early = ended(verdict.NodeLost, 0) }, 1, 0},
		{"a verdict is forgotten", func(s *Session, _ *Execution) { s.Final = nil }, 1, 0},
		{"an unexpected verdict is kept", func(s *Session, _ *Execution) {
			s.Final, s.Last = ended(verdict.KilledExternally, 301), ended(verdict.KilledExternally, 301)
		}, 0, 0},
		{"an unexpected verdict is pushed out", func(s *Session, _ *Execution) { s.Final = ended(verdict.KilledExternally, 301) }, 1, 0},
		{"swapped for an empty runner", func(s *Session, _ *Execution) { s.Swapped = true }, 1, 0},
		{"comes with files", func(s *Session, _ *Execution) { s.Used = true }, 0, 1},
		{"handed out twice", func(s *Session, _ *Execution) { s.RunnerID = "first" }, 0, 1},
	} {
		t.Run(tc.name, func(t *testing.T) {
			first := Session{RunnerID: "first", Released: true, Final: ended(verdict.Released, 0)}
			s := Session{RunnerID: "second", NodeID: "drained", Released: true, Final: first.Final}
			e := Execution{Want: "timed_out", Began: at(1), Ended: at(2), Got: ended(verdict.TimedOut, 2), LostBytes: 7}
			tc.change(&s, &e)
			s.Executions = []Execution{e}
			j := History{Faults: faults, Sessions: []Session{first, s}}.Judge()
			assert.Len(t, j.WrongVerdicts, tc.wrong)
			assert.Len(t, j.DoubleClaims, tc.double)
			assert.Equal(t, 2-tc.double, j.FreshRunners)
			assert.Equal(t, 7, j.LostBytes)
		})
	}
}
