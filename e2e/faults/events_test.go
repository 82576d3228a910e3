package faults_test

import (
	"context"
	"io"
	"iter"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/e2e/internal/scenes"
)

func TestEventsOfAPausedCoordinatorComeLateAndOnce(t *testing.T) {
	play(t, cluster.Options{Nodes: 1}, func(s scene) {
		s.fill(1, 0)
		r, node := s.Claim(1), s.Nodes[0]
		detach := func(command string) string {
			request := client.Command(command)
			request.Detached = true
			prepared, err := s.Client.Execute(s.Ctx, r.ID, request)
			s.Must(err)
			return prepared.ExecutionID
		}
		root, err := s.RunnerRoot(r.ID)
		s.Must(err)
		touch := func(name string) { s.Must(os.WriteFile(filepath.Join(root, "workspace", name), nil, 0o644)) }
		// Half of the programs end while the link still stands, and half after the driver has given it up.
		var want []string
		for range 8 {
			want = append(want, detach("until [ -e early ]; do sleep 0.1; done"), detach("until [ -e late ]; do sleep 0.1; done"))
		}
		first := detach("true")

		ctx, cancel := context.WithTimeout(s.Ctx, 2*time.Minute)
		defer cancel()
		var got []string
		var last string
		for event, err := range s.Client.Events(ctx, client.FromOldest) {
			require.NoError(s.T, err, "after %d of %d endings", len(got), len(want))
			assert.False(s.T, event.AfterGap, "%+v", event)
			switch {
			case event.Subject == first:
				logged := len(node.Agent.Log())
				s.Must(s.Coordinator.Pause())
				touch("early")
				s.Eventually(func(t *assert.CollectT) {
					assert.Contains(t, node.Agent.Log()[logged:], "not linked to the coordinator")
				})
				touch("late")
				s.Eventually(func(t *assert.CollectT) { assert.NotContains(t, s.RunnerCommands(r.ID), "until") })
				s.Must(s.Coordinator.Resume())
			case event.Subject == last:
				assert.ElementsMatch(s.T, want, got)
				return
			case event.Kind == client.KindExecution:
				if got = append(got, event.Subject); len(got) == len(want) {
					last = detach("true") // a repeated ending would come before this one
				}
			}
		}
	})
}

func TestEventsMoveToASuccessorWhenTheOldProcessLosesALink(t *testing.T) {
	play(t, cluster.Options{Nodes: 2}, func(s scene) {
		s.Put(1, scenes.Environment(0))
		steady, moving := s.claimOn(s.Nodes[0], 1), s.claimOn(s.Nodes[1], 1)
		s.Exec(steady, "true")
		ctx, cancel := context.WithTimeout(s.Ctx, 2*time.Minute)
		defer cancel()
		next, stop := iter.Pull2(s.Client.Events(ctx, client.FromOldest))
		defer stop()
		last, err, _ := next()
		s.Must(err)
		conversation := s.Talk(steady) // which keeps the old process

		s.Must(s.Coordinator.Reload())
		s.Nodes[1].Link.Cut()
		for err == nil {
			_, err, _ = next()
		}
		require.ErrorIs(t, err, io.EOF)
		s.Nodes[1].Link.Heal()
		s.Client = client.New(s.Coordinator.URL, "") // an idle connection would lead to the old process
		s.awaitAllLinked()
		s.Release(moving)

		for event, err := range s.Client.Events(ctx, last.ID) {
			if s.Must(err); event.Subject == moving.ID {
				break
			}
		}
		s.Intact(conversation)
	})
}
