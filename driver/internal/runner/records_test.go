package runner

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"nereus/driver/internal/journal"
	"nereus/driver/internal/roster"
	"nereus/shared/link"
	"nereus/shared/wire"
)

func ended(id string, exitCode, signal int) wire.Status {
	s := status(id, wire.Ended)
	s.ExitCode, s.Signal, s.Ended = exitCode, signal, time.Now()
	return s
}

func TestAForgottenVerdictIsNotJudgedAgain(t *testing.T) {
	s := newScene(t)
	var statuses []wire.Message
	for i := range roster.MaxExecutions + 2 {
		statuses = append(statuses, ended(fmt.Sprint(i), 137, 0))
	}
	s.send(s.watch, statuses...)
	s.awaitPhase(fmt.Sprint(roster.MaxExecutions+1), wire.Ended)
	s.kills.Store(1)
	verdicts := func() (lines []string) {
		for _, record := range s.entry.Executions() {
			lines = append(lines, record.ID+" "+record.Verdict.String())
		}
		return lines
	}
	before := verdicts()

	for _, restart := range []bool{false, true} {
		if restart {
			s.restart(statuses...)
			s.awaitWatchRead()
		}
		for _, request := range []wire.Message{wire.Control{ID: "0", Cancel: true}, wire.Prepare{ID: "0", Digest: "digest"}} {
			client := s.request(request)
			supervisor := wire.NewConn(s.dial())
			s.send(supervisor, wire.Hello{Version: wire.Version}, statuses[0])
			require.Equal(t, wire.NotFound, s.failure(client))
		}
		require.Equal(t, before, verdicts())
	}
}

// awaitWatchRead returns once the driver has read all that was sent on Watch. It ends the runner's Watch.
func (s *scene) awaitWatchRead() {
	s.send(s.watch, wire.Failf(wire.Unavailable, "watch again"))
	s.watch, _ = serveNext[wire.Watch](s)
}

func TestAVerdictThatTheStatusDoesNotDecideIsStoredBeforeItIsGiven(t *testing.T) {
	s := newScene(t)
	client := s.request(wire.Attach{ID: "run", Session: session})
	supervisor, _ := serveNext[wire.Attach](s)
	s.send(supervisor, wire.Attached{}, ended("run", 137, 0))
	expect[wire.Attached](s, client)
	require.Equal(t, "exited 137", expect[link.Execution](s, client).Verdict.String())

	stored := s.journalAfterCrash().Executions
	require.Len(t, stored, 1)
	require.Equal(t, "exited 137", stored[0].Verdict.String())
}

func TestOneKillExplainsOneEnding(t *testing.T) {
	const oom = "oom_killed: the node ran short of memory"
	quitter, hog := ended("quitter", 137, 0), ended("hog", 0, 9)
	for name, end := range map[string]func(*scene){
		"one after the other": func(s *scene) { s.send(s.watch, hog, quitter) },
		"with a restart between": func(s *scene) {
			s.send(s.watch, hog)
			s.awaitPhase("hog", wire.Ended)
			s.restart(quitter, hog)
		},
		"both while no driver runs": func(s *scene) { s.restart(quitter, hog) },
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.send(s.watch, status("quitter", wire.Running), status("hog", wire.Running))
			s.awaitPhase("hog", wire.Running)
			s.kills.Store(1)
			end(s)
			require.Equal(t, oom, s.awaitPhase("hog", wire.Ended).Verdict.String())
			require.Equal(t, "exited 137", s.awaitPhase("quitter", wire.Ended).Verdict.String())
			require.Equal(t, []journal.KillSighting{{UpTo: 1, Fatal: true}}, s.entry.Task().KillSightings[:1])
		})
	}
}
