package faults_test

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"syscall"
	"testing"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/e2e/internal/scenes"
)

// lateWrite keeps one kind of write from Nomad, as if its sender had been paused between the decision and the send.
type lateWrite struct {
	matches func(*http.Request) bool

	mu      sync.Mutex // guards the fields below
	holding bool
	held    []func() (status int)
}

// intercept reports whether it has taken the request. It answers that once the write has landed.
func (l *lateWrite) intercept(w http.ResponseWriter, r *http.Request, nomad http.Handler) bool {
	l.mu.Lock()
	if !l.holding || !l.matches(r) {
		l.mu.Unlock()
		return false
	}
	body, _ := io.ReadAll(r.Body) // Nomad refuses one that broke off
	late := r.Clone(context.Background())
	late.Body = io.NopCloser(bytes.NewReader(body))
	answer, landed := httptest.NewRecorder(), make(chan struct{})
	l.held = append(l.held, func() int {
		defer close(landed)
		nomad.ServeHTTP(answer, late)
		return answer.Code
	})
	l.mu.Unlock()
	select {
	case <-landed:
		relay(answer, w)
	case <-r.Context().Done():
	}
	return true
}

func (l *lateWrite) setHolding(holding bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.holding = holding
}

// catch holds the writes from now on, and waits until provoke has caused one.
func (l *lateWrite) catch(s scene, provoke func()) {
	s.T.Helper()
	l.setHolding(true)
	provoke()
	s.Eventually(func(t *assert.CollectT) {
		l.mu.Lock()
		defer l.mu.Unlock()
		assert.NotEmpty(t, l.held)
	})
}

// land passes on the held writes, and returns Nomad's answer to the first.
func (l *lateWrite) land() (status int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	status = l.held[0]()
	for _, repeated := range l.held[1:] {
		repeated()
	}
	return status
}

// The leader is paused with three writes on their way. By the time they land, another leads and each has become wrong.
func TestLeaderOfSeveralIsPausedPastItsLock(t *testing.T) {
	const onLostNode, withdrawn, dispatched = 2, 3, 4 // environments
	playSeveral(t, func(s scene) {
		loss := &lateWrite{matches: func(r *http.Request) bool {
			return r.Method == http.MethodPut && strings.HasPrefix(r.URL.Path, "/v1/var/nereus/lost/")
		}}
		purge := &lateWrite{matches: func(r *http.Request) bool {
			return r.Method == http.MethodDelete && strings.HasPrefix(r.URL.Path, "/v1/job/"+jobOf(withdrawn)+"/")
		}}
		dispatch := &lateWrite{matches: func(r *http.Request) bool { return isDispatch(r) && strings.Contains(r.URL.Path, jobOf(dispatched)) }}
		s.meddle(func(w http.ResponseWriter, r *http.Request, nomad http.Handler) {
			if !loss.intercept(w, r, nomad) && !purge.intercept(w, r, nomad) && !dispatch.intercept(w, r, nomad) {
				nomad.ServeHTTP(w, r)
			}
		})
		pauseScheduler := func(paused bool) {
			s.Must(s.ConfigureScheduler(func(config *nomad.SchedulerConfiguration) { config.PauseEvalBroker = paused }))
		}
		leader, followers := s.Roles()
		follower, node := s.on(followers[0]), s.Nodes[1]
		s.Put(onLostNode, scenes.Environment(0))
		held := []client.Runner{s.claimOn(node, onLostNode)}

		loss.catch(s, node.Link.Cut)
		pauseScheduler(true)
		s.Put(withdrawn, scenes.Environment(1))
		s.Eventually(func(t *assert.CollectT) { assert.Len(t, s.slots(t, withdrawn), 1) })
		doomed := s.slots(s.T, withdrawn)[0].ID
		purge.catch(s, func() { s.Put(withdrawn, scenes.Environment(0)) })
		dispatch.catch(s, func() { s.Put(dispatched, scenes.Environment(1)) })
		s.Must(leader.Pause())
		for _, write := range []*lateWrite{loss, purge, dispatch} {
			write.setHolding(false)
		}

		node.Link.Heal()
		pauseScheduler(false)
		follower.awaitAllLinked()
		visitors := s.startTraffic()
		conversation := follower.Talk(held[0])
		// The slot that is about to be purged starts after all, and a client wants just such a runner.
		follower.Put(withdrawn, scenes.Environment(1))
		held = append(held, follower.Claim(withdrawn), follower.Claim(dispatched))
		assert.NotEqual(s.T, doomed, held[1].JobID)
		follower.awaitIdle(dispatched, 1)

		assert.Equal(s.T, http.StatusOK, dispatch.land())
		t.Logf("Nomad answered the late loss with %d, and the late purge with %d", loss.land(), purge.land())
		visitors.flows()
		s.Must(leader.Resume())
		s.neverDenied([]*cluster.Coordinator{leader}, held)
		visitors.stop(leader)
		s.Intact(conversation)
		s.restOnEach(held...)

		s.then("a coordinator that starts later believes no late loss", func(s scene) {
			s.Must(followers[1].Restart(syscall.SIGKILL))
			s.restOnEach(held...)
			_, _, err := s.API.Jobs().Info(doomed, nil)
			require.ErrorContains(s.T, err, "404")
		})
	})
}
