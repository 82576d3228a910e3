package control

import (
	"strconv"
	"strings"
	"sync"

	"github.com/google/uuid"

	"nereus/coordinator/internal/fleet"
)

const (
	maxUnknownRunners = 4096
	maxRunnerID       = 64
)

// soughtRunner is an id, with the name of the caller whose runner it must be, if any.
type soughtRunner struct{ id, caller string }

// unknownRunners remembers the ids that every linked driver has denied knowing, so that a client's retries reach no node.
type unknownRunners struct {
	mu  sync.Mutex
	ids map[soughtRunner]bool
	// generation rises whenever the ids are forgotten.
	generation int
}

// worthSearching reports whether some driver may know the id. The generation goes to add.
func (u *unknownRunners) worthSearching(sought soughtRunner) (worth bool, generation int) {
	u.mu.Lock()
	defer u.mu.Unlock()
	_, isRunnerID := environmentOf(sought.id)
	return isRunnerID && !u.ids[sought], u.generation
}

// add remembers an id, unless a driver has linked since the search for it began, and so was not asked.
func (u *unknownRunners) add(sought soughtRunner, generation int) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.ids == nil || len(u.ids) >= maxUnknownRunners {
		u.ids = map[soughtRunner]bool{}
	}
	if generation == u.generation {
		u.ids[sought] = true
	}
}

// forgetAll follows each new link, since that driver may know any of them.
func (u *unknownRunners) forgetAll() {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.ids = nil
	u.generation++
}

// environmentOf returns false unless the id has the form in which drivers mint those of runners.
func environmentOf(id string) (environment int, isRunnerID bool) {
	prefix, rest, _ := strings.Cut(id, "-")
	number, err := strconv.ParseUint(prefix, 10, 31)
	return int(number), err == nil && len(id) <= maxRunnerID && uuid.Validate(rest) == nil
}

// goneUnknown is the error for a runner that no linked driver knows. It may have been lost with a node.
func (c *Coordinator) goneUnknown(id string) *GoneError {
	gone := &GoneError{RunnerID: id}
	if environment, isRunnerID := environmentOf(id); isRunnerID {
		c.view(func(f *fleet.Fleet) { gone.Verdict = f.PresumedLoss(environment) })
	}
	return gone
}
