//go:build slow

package soak

import (
	"context"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sync/semaphore"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/shared/retry"
)

const (
	// Learners keep a runner for some programs. Graders ask for one short run after another, and make most of the runners.
	learners, graders = 3, 8
	// auditAfter is longer than any fault that could hold up Nomad's reason for a stop, and too short for a driver to
	// forget an ending. At the end of a long soak, most are forgotten.
	auditAfter = time.Minute
)

// load is the users at work, and what they saw.
type load struct {
	t   *testing.T
	api *client.Client

	users, audits sync.WaitGroup
	closeDoors    context.CancelFunc // lets each user finish its session
	beforeRest    context.Context    // while it lasts, audits wait for auditAfter
	auditAtOnce   context.CancelFunc
	auditTurns    *semaphore.Weighted // or all that an outage has held up would ask at once

	mu      sync.Mutex
	audited []Session // guarded by mu
}

func startLoad(t *testing.T, c *cluster.Cluster) *load {
	l := &load{t: t, api: c.Entrance(), auditTurns: semaphore.NewWeighted(graders)}
	var open context.Context
	open, l.closeDoors = context.WithCancel(t.Context())
	l.beforeRest, l.auditAtOnce = context.WithCancel(t.Context())
	for n := range uint64(learners + graders) {
		u := &user{api: l.api, random: rand.New(rand.NewPCG(*seed, n+1))}
		visit := u.run
		if n < learners {
			visit = u.learn
		}
		l.users.Go(func() {
			for open.Err() == nil {
				s, err := visit(t.Context())
				if !assert.NoError(t, err, "at %s", time.Now()) && s.RunnerID == "" {
					return
				}
				l.audits.Go(func() { l.audit(s) })
			}
		})
	}
	return l
}

// audit reads a runner's final verdict.
func (l *load) audit(s Session) {
	_ = retry.Wait(l.beforeRest, auditAfter)
	if l.auditTurns.Acquire(l.t.Context(), 1) != nil {
		return
	}
	defer l.auditTurns.Release(1)
	runner, err := lookUp(l.t.Context(), l.api, s.RunnerID)
	assert.NoError(l.t, err)
	s.NodeID, s.AllocationID, s.Environment, s.Final = runner.NodeID, runner.AllocationID, runner.EnvironmentID, runner.Verdict
	l.mu.Lock()
	defer l.mu.Unlock()
	l.audited = append(l.audited, s)
}

// pauseAudits waits for those under way, and holds up the rest.
func (l *load) pauseAudits() (resume func()) {
	if l.auditTurns.Acquire(l.t.Context(), graders) != nil {
		return func() {}
	}
	return func() { l.auditTurns.Release(graders) }
}

func (l *load) stop() {
	l.closeDoors()
	l.users.Wait()
}

// sessions returns what the users saw. The load must be stopped, and the cluster at rest.
func (l *load) sessions() []Session {
	l.auditAtOnce()
	l.audits.Wait()
	sessions := l.audited
	for i, s := range sessions {
		if s.Final != nil && !s.Final.Expected {
			runner, err := lookUp(l.t.Context(), l.api, s.RunnerID)
			assert.NoError(l.t, err)
			sessions[i].Last = runner.Verdict
		}
	}
	return sessions
}
