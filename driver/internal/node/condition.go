package node

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"nereus/driver/internal/roster"
)

// condition is what the node has found wrong with itself.
type condition struct {
	mu      sync.Mutex
	engine  error
	breaker breaker

	// reporting keeps an older report from overtaking a newer one.
	reporting sync.Mutex
}

func (n *node) changeCondition(change func(*condition)) {
	n.condition.mu.Lock()
	change(&n.condition)
	n.condition.mu.Unlock()
	n.report()
}

// EngineAsked is for docker.Watcher.
func (n *node) EngineAsked(err error) {
	if n.ctx.Err() != nil {
		return
	}
	n.changeCondition(func(c *condition) {
		if err != nil && c.engine == nil {
			n.log.Warn("Docker does not answer", "error", err)
			n.SweepNeeded() // direct sandboxes need not wait for it
		} else if err == nil && c.engine != nil {
			n.log.Info("Docker answers again")
			c.breaker = breaker{} // its absence explains the starts that failed meanwhile
		}
		c.engine = err
	})
	if err != nil {
		n.markSwept() // no sweep can tell of Docker's containers, so nobody should wait for one
	}
}

// JournalChanged is for journal.Owner. A journal that could not be written explains the starts that failed meanwhile.
func (n *node) JournalChanged() { n.resetBreaker() }

// JournalProblem is for task.Node.
func (n *node) JournalProblem() error { return n.journal.Problem() }

// StartSucceeded is for task.Node.
func (n *node) StartSucceeded(entry *roster.Entry) {
	n.compareImageAfterStart(entry.Task())
	n.resetBreaker()
}

// StartFailed is for task.Node.
func (n *node) StartFailed(err error) {
	n.changeCondition(func(c *condition) { c.breaker = c.breaker.failed(err, time.Now()) })
}

func (n *node) resetBreaker() { n.changeCondition(func(c *condition) { c.breaker = breaker{} }) }

// problems returns why the node cannot start tasks, and why it refuses claims.
func (n *node) problems() (starts, claims string) {
	if err := n.journal.Problem(); err != nil {
		claims = fmt.Sprintf("the journal cannot be written: %v", err)
	}
	n.condition.mu.Lock()
	defer n.condition.mu.Unlock()
	err := cmp.Or(n.condition.engine, n.condition.breaker.problem(time.Now()))
	if err == nil && !n.docker.Answered() {
		err = errors.New("Docker has not answered yet") //nolint:staticcheck // a name
	}
	if err != nil {
		return err.Error(), claims
	}
	return claims, claims
}

// report tells the coordinators of the node, if anything has changed.
func (n *node) report() {
	n.condition.reporting.Lock()
	defer n.condition.reporting.Unlock()
	report := n.describe()
	report.Hostname, _ = os.Hostname() // only for display
	report.Problem, report.ClaimProblem = n.problems()
	report.Spooled = n.snapshots.Spool.Count()
	n.roster.SetNode(report)
}
