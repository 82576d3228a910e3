package runner

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"nereus/driver/internal/ending"
	"nereus/driver/internal/sandbox"
	"nereus/shared/link"
	"nereus/shared/verdict"
	"nereus/shared/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestJudgesByTheKillsDuringAProgram(t *testing.T) {
	s := newScene(t)
	s.kills.Store(4)
	client := s.request(wire.Attach{ID: "hog", Session: session})
	supervisor, request := serveNext[wire.Attach](s)
	require.EqualValues(t, 4, request.OOMKills)

	s.kills.Store(5)
	ended := status("hog", wire.Ended)
	ended.OOMKills, ended.Signal = request.OOMKills, 9
	s.send(supervisor, wire.Attached{}, ended)
	expect[wire.Attached](s, client)
	require.Equal(t, verdict.OOMKilled, expect[link.Execution](s, client).Verdict.Reason)
	require.EqualValues(t, 5, s.entry.Task().JudgedKills)
}

func TestAnswersForWhatTheSupervisorHasForgotten(t *testing.T) {
	s := newScene(t)
	s.send(s.watch, status("run", wire.Ended))
	record := s.awaitPhase("run", wire.Ended)

	require.Equal(t, record.Verdict.String(), expect[link.Execution](s, s.request(wire.Prepare{ID: "run", Digest: "digest"})).Verdict.String())
	require.Equal(t, wire.Ended, expect[link.Execution](s, s.request(wire.Control{ID: "run", Cancel: true})).Phase)
	require.Equal(t, wire.Conflict, s.failure(s.request(wire.Prepare{ID: "run", Digest: "other"})))

	client := s.request(wire.Attach{ID: "run", Session: session, Prepare: &wire.Prepare{ID: "run", Digest: "digest"}})
	supervisor, request := serveNext[wire.Attach](s)
	require.Nil(t, request.Prepare, "it would run twice")
	s.send(supervisor, wire.Failf(wire.NotFound, "forgotten"))
	require.Equal(t, wire.Ended, expect[link.Execution](s, client).Phase)
}

func TestTellsAnAttachedClientOfTheRunnersEnd(t *testing.T) {
	s := newScene(t)
	client, _ := s.running("run")
	s.entry.End(ending.Stopped(time.Now()))
	require.Equal(t, "runner_ended (stopped)", expect[link.Execution](s, client).Verdict.String())

	again := s.request(wire.Attach{ID: "run", Session: session})
	require.Equal(t, "runner_ended (stopped)", expect[link.Execution](s, again).Verdict.String())
	require.Equal(t, wire.Gone, s.failure(s.request(wire.Attach{ID: "run", Session: wire.Session{ID: "other"}})))
	require.Equal(t, wire.Gone, s.failure(s.request(wire.List{})))
}

func TestLostOutputIsNoCleanExit(t *testing.T) {
	s := newScene(t)
	client, _ := s.running("run")
	ended := status("run", wire.Ended)
	ended.Written.Stdout = 100
	s.send(s.watch, ended)
	s.awaitPhase("run", wire.Ended)
	s.entry.End(ending.Stopped(time.Now()))
	require.Equal(t, verdict.RunnerEnded, expect[link.Execution](s, client).Verdict.Reason)
}

func TestCancelsAProgramWhoseClientIsGone(t *testing.T) {
	for cause, coordinator := range map[string]standing{
		"no client was attached for 10ms":                          {grace: 10 * time.Millisecond},
		"its client was connected to a coordinator that has ended": {grace: time.Hour, gone: true},
	} {
		t.Run(cause, func(t *testing.T) {
			s := newScene(t)
			detached := status("detached", wire.Running)
			detached.Detached = true
			s.send(s.watch, detached)
			client, _ := s.running("run")
			require.NoError(t, client.Close())
			s.coordinator.Store(&coordinator)
			s.runner.LinksChanged()

			supervisor, request := serveNext[wire.Control](s)
			require.Equal(t, wire.Control{ID: "run", Cancel: true}, request)
			ended := status("run", wire.Ended)
			ended.Signal, ended.Kill = 9, wire.KilledOnRequest
			s.send(supervisor, ended)
			require.Equal(t, "cancelled: "+cause, s.awaitPhase("run", wire.Ended).Verdict.String())
			require.Nil(t, s.awaitPhase("detached", wire.Running).Cancel)
		})
	}
}

func TestInactivityCountsFromTheLastUse(t *testing.T) {
	s := newScene(t)
	const timeout = time.Second
	_, _, err := s.entry.Apply(link.Amend{Inactivity: new(timeout)}, time.Now().Add(-timeout/4))
	require.NoError(t, err)
	s.runner.Leased()
	used := time.Now()
	client, _ := s.running("run")
	last := expect[link.Execution](s, client).Verdict
	require.Equal(t, "runner_ended (inactive)", last.String())
	require.GreaterOrEqual(t, last.Time.Sub(used), timeout)
}

func TestAProgramCanKeepItsRunnerAlive(t *testing.T) {
	s := newIdleScene(t)
	_, _, err := s.entry.Apply(link.Claim{Lease: link.Lease{ClaimID: "claim", KeepAlive: link.WhileExecuting}}, time.Now())
	require.NoError(t, err)
	s.serveWatch()
	s.running("run")
	const timeout = 200 * time.Millisecond
	longAgo := time.Now().Add(-time.Hour)
	_, _, err = s.entry.Apply(link.Amend{Inactivity: new(timeout)}, longAgo)
	require.NoError(t, err)
	restarted := time.Now()
	s.restart(status("run", wire.Running))
	require.Eventually(t, func() bool { return s.entry.Task().Lease.LastActive.Sub(restarted) > timeout }, time.Minute, time.Millisecond)

	last := status("run", wire.Ended)
	last.Ended = time.Now()
	s.send(s.watch, last)
	require.Equal(t, "inactive", s.awaitEnd())
	require.GreaterOrEqual(t, s.entry.Task().Verdict.Time.Sub(last.Ended), timeout)
}

func TestAForkWithoutItsFilesServesNothing(t *testing.T) {
	s := newIdleScene(t)
	_, _, err := s.entry.Apply(link.Claim{Lease: link.Lease{ClaimID: "claim", From: "sha256:content"}}, time.Now())
	require.NoError(t, err)
	require.Equal(t, wire.Unavailable, s.failure(s.request(wire.List{})))
	require.Equal(t, wire.Unsupported, s.failure(s.request(link.Restore{})), "this sandbox has no snapshots")

	s.runner.Snapshotter = struct{ sandbox.Snapshotter }{} // no refusal below gets as far as calling it
	s.entry.SetImageDigest("sha256:image")
	restore := func(packed link.Packed) wire.Code { return s.failure(s.request(link.Restore{Packed: packed})) }
	require.Equal(t, wire.Conflict, restore(link.Packed{ImageDigest: "sha256:other"}))
	require.Equal(t, wire.TooLarge, restore(link.Packed{ImageDigest: "sha256:image", Bytes: 8 * diskLimit}))
	s.serveWatch() // as a supervisor from before Reenter
	require.Equal(t, wire.Gone, restore(link.Packed{ImageDigest: "sha256:image"}))
	require.Equal(t, "outdated: "+ErrOldSupervisor.Message, s.awaitEnd())
}

func TestServesOnlyAClaimedRunner(t *testing.T) {
	s := newIdleScene(t)
	require.Equal(t, wire.Conflict, s.failure(s.request(wire.List{})))
}

func TestKeepsTheSupervisorsGreeting(t *testing.T) {
	s := newIdleScene(t)
	later := wire.Hello{Version: wire.Version + 1}
	s.send(wire.NewConn(s.dial()), later)
	<-s.runner.Greeted()
	hello, dialled := s.runner.Supervisor()
	require.True(t, dialled)
	require.Equal(t, later, hello)
}

func TestAConnectionIsReusedOnlyIfTheSupervisorOffersThat(t *testing.T) {
	for _, reuses := range []bool{true, false} {
		s := newIdleScene(t)
		_, _, err := s.entry.Apply(link.Claim{Lease: link.Lease{ClaimID: "claim"}}, time.Now())
		require.NoError(t, err)
		client := s.request(wire.Prepare{ID: "e", Digest: "digest"})
		supervisor := wire.NewConn(s.dial())
		s.send(supervisor, wire.Hello{Version: wire.Version, Reuses: reuses})
		expect[wire.Prepare](s, supervisor)
		s.send(supervisor, status("e", wire.Prepared))
		expect[link.Execution](s, client)
		require.NoError(t, client.Close())

		s.request(wire.Attach{ID: "e", Session: session})
		_, err = wire.Expect[wire.Attach](supervisor)
		require.Equal(t, reuses, err == nil, "%v", err)
	}
}
