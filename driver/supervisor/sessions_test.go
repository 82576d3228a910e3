package main

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"nereus/shared/wire"
)

func TestNothingIsLostOrRepeatedAcrossConnections(t *testing.T) {
	r := startRunner(t)
	text := numbered(200_000)
	s := r.start(wire.Spec{Command: "tee /dev/stderr", Pipes: true})
	for steps := 1; s.ended.ID == ""; steps++ {
		if until := min(s.acked+wire.InputWindow, int64(len(text))); s.next.Stdin < until {
			s.write(text[s.next.Stdin:until])
		}
		if s.next.Stdin == int64(len(text)) {
			require.NoError(t, s.conn.Send(wire.InputEnd{Offset: s.next.Stdin}))
		}
		if s.step(); steps%7 == 0 && s.ended.ID == "" {
			require.NoError(t, s.conn.Close())
			s.attach(nil)
			s.next.Stdin = s.acked // which repeats what the supervisor has
		}
	}
	require.Zero(t, s.skipped)
	require.True(t, text == s.stdout.String() && text == s.stderr.String())
}

func TestTheTailOfATerminalIsNeverLost(t *testing.T) {
	r := startRunner(t)
	want := strings.ReplaceAll(numbered(5000), "\n", "\r\n")
	for range 30 {
		require.Equal(t, want, r.run(wire.Spec{Command: "seq 5000"}).stdout.String())
	}
}

func TestAClientThatDoesNotReadHoldsUpOnlyItsProgram(t *testing.T) {
	r := startRunner(t)
	s := r.start(wire.Spec{Command: "yes", Pipes: true})
	s.write(strings.Repeat("x", wire.InputWindow))
	r.eventually(func() bool { return r.status(wire.Control{ID: s.id}).Written.Stdout >= 128<<10 })
	require.Equal(t, "fine\n", r.shell("echo fine"))
	status := r.status(wire.Control{ID: s.id, Cancel: true})
	require.LessOrEqual(t, status.Written.Stdout, int64(256<<10))
	require.EqualValues(t, status.Written.Stdout, s.finish().stdout.Len())
}

func TestAnExecutionBelongsToItsFirstSession(t *testing.T) {
	r := startRunner(t)
	s := r.start(wire.Spec{Command: "read"})
	stranger := wire.Attach{ID: s.id, Session: wire.Session{ID: "other"}}
	require.Equal(t, wire.NotFound, r.refusal(stranger))

	first := s.conn
	s.attach(nil)
	require.Equal(t, wire.Conflict, expect[wire.Failure](t, first).Code)
	s.write("\n")
	require.Equal(t, owner, s.finish().ended.Session)
	require.Equal(t, wire.NotFound, r.refusal(stranger))
}

func TestADetachedProgramStaysWithItsLatestClient(t *testing.T) {
	r := startRunner(t)
	s := r.start(wire.Spec{Command: "read", Detached: true})
	again := wire.Attach{ID: s.id, Session: owner, Again: true}
	expect[wire.Attached](t, r.open(again))
	expect[wire.Attached](t, r.open(wire.Attach{ID: s.id, Session: wire.Session{ID: "other"}}))
	require.Equal(t, wire.Conflict, r.refusal(again))
}

func TestRefusals(t *testing.T) {
	r := startRunner(t)
	prepare := wire.Prepare{ID: "a", Digest: "1", Spec: wire.Spec{Command: "true"}}
	require.Equal(t, r.status(prepare), r.status(prepare))
	for _, tc := range []struct {
		request wire.Message
		want    wire.Code
	}{
		{wire.Prepare{ID: "a", Digest: "2"}, wire.Conflict},
		{wire.Prepare{}, wire.Invalid},
		{wire.Prepare{ID: "b", Spec: wire.Spec{Command: "a\x00"}}, wire.Invalid},
		{wire.Prepare{ID: "b", Spec: wire.Spec{Env: []string{"=a"}}}, wire.Invalid},
		{wire.Prepare{ID: "b", Spec: wire.Spec{Command: strings.Repeat(" ", 128<<10)}}, wire.TooLarge},
		{wire.Attach{ID: "b"}, wire.NotFound},
		{wire.Attach{ID: "a", From: wire.Offsets{Stdout: 1}}, wire.Invalid},
		{wire.Control{ID: "a", Signal: 9}, wire.Conflict},
		{wire.Control{ID: "a", Signal: 65}, wire.Invalid},
		{wire.Done{}, wire.Unsupported},
	} {
		require.Equal(t, tc.want, r.refusal(tc.request), "%.100v", tc.request)
	}
	require.Empty(t, r.shell(strings.Repeat(" ", 128<<10-1)))

	s := r.start(wire.Spec{Command: "cat"})
	s.next.Stdin = 5
	s.write("after a gap")
	require.Equal(t, wire.Invalid, expect[wire.Failure](t, s.conn).Code)
}

func TestCountsAreLimited(t *testing.T) {
	r := startRunner(t)
	for i := range wire.MaxPrepared {
		r.status(wire.Prepare{ID: fmt.Sprint("waiting", i)})
	}
	require.Equal(t, wire.TooMany, r.refusal(wire.Prepare{ID: "one more"}))
	for i := range wire.MaxRunning {
		r.status(wire.Prepare{ID: fmt.Sprint("running", i), Spec: wire.Spec{Args: []string{"sleep", "100"}, Detached: true}})
	}
	require.Equal(t, wire.TooMany, r.refusal(wire.Attach{ID: "waiting0"}))
	r.status(wire.Control{ID: "running0", Cancel: true})
	s := &session{runner: r, id: "waiting0"}
	s.attach(nil)
	require.Empty(t, s.finish().ended.StartError)
}

func (r *runner) detach(id, command string) {
	r.status(wire.Prepare{ID: id, Spec: wire.Spec{Command: command, Pipes: true, Detached: true}})
	r.eventually(func() bool { return r.status(wire.Control{ID: id}).Phase == wire.Ended })
}

func (r *runner) peek(id string) *session {
	s := &session{runner: r, id: id, conn: r.open(wire.Attach{ID: id, Peek: true})}
	expect[wire.Attached](r.t, s.conn)
	return s.finish()
}

func TestDetachedOutputIsRetainedWithinBounds(t *testing.T) {
	const retention = 4 << 20 // of the 64 MB that the runner has
	r := startRunner(t)
	r.detach("small", "seq 100000")
	require.Equal(t, numbered(100_000), r.peek("small").stdout.String())

	r.detach("large", "seq 1000000")
	all, large := numbered(1_000_000), r.peek("large")
	require.EqualValues(t, len(all)-retention, large.skipped)
	require.True(t, all[large.skipped:] == large.stdout.String())

	r.detach("later", "seq 1000000")
	small := r.peek("small")
	require.Empty(t, small.stdout.String())
	require.EqualValues(t, len(numbered(100_000)), small.ended.Written.Stdout)
}

func TestADetachedProgramWaitsForAnAttachedClient(t *testing.T) {
	r := startRunner(t)
	s := r.start(wire.Spec{Command: "seq 1500000", Pipes: true, Detached: true})
	r.eventually(func() bool { return r.status(wire.Control{ID: s.id}).Written.Stdout >= 128<<10 })
	require.Equal(t, wire.Running, r.peek(s.id).ended.Phase)
	require.True(t, numbered(1_500_000) == s.finish().stdout.String())
}

func TestOrdinaryRunsDoNotPushOutADetachedResult(t *testing.T) {
	r := startRunner(t)
	r.detach("kept", "echo result")
	first := r.run(wire.Spec{Args: []string{"true"}})
	for range 260 {
		r.run(wire.Spec{Args: []string{"true"}})
	}
	require.Equal(t, "result\n", r.peek("kept").stdout.String())
	require.Equal(t, wire.NotFound, r.refusal(wire.Control{ID: first.id}))
}

func TestARestartedDriverLearnsEverything(t *testing.T) {
	r := startRunner(t)
	r.status(wire.Prepare{ID: "a", OOMKills: 3, Spec: wire.Spec{Command: "until [ -e go ]; do sleep 0.01; done", Detached: true}})
	require.NoError(t, r.open().Close())
	require.NoError(t, r.listener.Close())
	r.listen()

	watch := r.open(wire.Watch{})
	running := expect[wire.Status](t, watch)
	require.Equal(t, []any{"a", wire.Running, uint64(3)}, []any{running.ID, running.Phase, running.OOMKills})
	expect[wire.Done](t, watch)
	r.shell("touch go")
	phases := map[wire.Phase]int{}
	for range 3 {
		phases[expect[wire.Status](t, watch).Phase]++
	}
	require.Equal(t, map[wire.Phase]int{wire.Running: 1, wire.Ended: 2}, phases)
}

func TestOutputPastItsLimitStaysInTheRunner(t *testing.T) {
	r := startRunner(t)
	text := numbered(500_000)
	size := int64(len(text))
	for _, limit := range []wire.OutputSizes{{Stdout: 1000, Stderr: 1}, {Stdout: 300_000, Stderr: size}} {
		s := r.run(wire.Spec{Command: "seq 500000; seq 500000 >&2; exit 7", Pipes: true, OutputLimit: limit})
		require.Equal(t, wire.Offsets{Stdout: limit.Stdout, Stderr: limit.Stderr}, s.ended.Written)
		require.Equal(t, wire.OutputSizes{Stdout: size - limit.Stdout, Stderr: size - limit.Stderr}, s.ended.Dropped)
		require.True(t, text[:limit.Stdout] == s.stdout.String() && text[:limit.Stderr] == s.stderr.String())
		require.Equal(t, 7, s.ended.ExitCode)
	}
	require.Equal(t, wire.Invalid, r.refusal(wire.Prepare{ID: "a", Spec: wire.Spec{OutputLimit: wire.OutputSizes{Stderr: -1}}}))
}

func TestDroppedOutputWaitsForNoClient(t *testing.T) {
	r := startRunner(t)
	const window = 128 << 10
	s := r.start(wire.Spec{Command: "seq 500000", Pipes: true, OutputLimit: wire.OutputSizes{Stdout: window}})
	r.eventually(func() bool { return r.status(wire.Control{ID: s.id}).Phase == wire.Ended })
	require.Equal(t, window, s.finish().stdout.Len())
}

func TestEndlessDroppedOutputStillMeetsItsTimeLimit(t *testing.T) {
	r := startRunner(t)
	s := r.run(wire.Spec{Command: "echo y; yes", Pipes: true, TimeLimit: time.Second, OutputLimit: wire.OutputSizes{Stdout: 1}})
	require.Equal(t, wire.KilledAtTimeLimit, s.ended.Kill)
	require.Equal(t, "y", s.stdout.String())
}

func TestTheLargestProgramRunsWhateverItsBytes(t *testing.T) {
	aloneAndBeside(t, func(t *testing.T, r *runner) {
		argument := strings.Repeat("\x01<", 65_000)
		s := r.run(wire.Spec{Args: []string{"printf", "%s", argument, argument, argument, argument}, Pipes: true})
		require.True(t, strings.Repeat(argument, 4) == s.stdout.String(), s.ended.StartError)
	})
}

func TestAConnectionServesOnAfterAStatus(t *testing.T) {
	r := startRunner(t)
	conn := r.open(wire.Prepare{ID: "e", Spec: wire.Spec{Command: "exit 3"}})
	require.Equal(t, wire.Prepared, expect[wire.Status](t, conn).Phase)
	require.NoError(t, conn.Send(wire.Control{ID: "e"}))
	require.Equal(t, wire.Prepared, expect[wire.Status](t, conn).Phase)
	require.NoError(t, conn.Send(wire.Attach{ID: "e"}))
	expect[wire.Attached](t, conn)
	require.Equal(t, 3, expect[wire.Status](t, conn).ExitCode)
}
