package fleet

import (
	"errors"
	"time"
)

// Errors wrap one of these, with the details in their text.
var (
	ErrUnknownEnvironment = errors.New("no such environment")
	// ErrOverload says that no runner became idle in time.
	ErrOverload = errors.New("no runner is available")
	// ErrNomadUnreachable says that Nomad gave no answer, and ErrNomadRefused that it gave an error.
	ErrNomadUnreachable = errors.New("cannot reach Nomad")
	ErrNomadRefused     = errors.New("refused by Nomad")
	// ErrNodeUnreachable says that the answer lies with a node which is unlinked and within its grace.
	ErrNodeUnreachable = errors.New("a node is out of reach")
	// ErrCannotIsolate says that a claim asked for isolated steps, and the pool's runners cannot give them.
	ErrCannotIsolate = errors.New("no runner can isolate a step")
	// ErrCannotSnapshot and ErrCannotKeepAlive say the same of a claim with or for a snapshot, and of one with KeepAlive.
	ErrCannotSnapshot  = errors.New("no runner can take or restore a snapshot")
	ErrCannotKeepAlive = errors.New("no runner can count a running program as activity")
	// ErrOtherImage says that the pool's runners do not have the image beneath a claim's snapshot.
	ErrOtherImage = errors.New("the snapshot is of another image")
	// ErrMaxRunners says that a claim's caller has as many runners as it may.
	ErrMaxRunners = errors.New("too many runners")
	// ErrDeposed says that a write landed after the term in which it was decided.
	ErrDeposed = errors.New("the coordinator no longer led")
	// ErrKeyReused says that an idempotency key came with another request than the first time.
	ErrKeyReused = errors.New("the idempotency key was used for a different request")
)

// OverloadError is an ErrOverload that says when to come back.
type OverloadError struct {
	error
	// RetryAfter estimates how long the claims that still wait will take. It is whole seconds, from 1 to 60.
	RetryAfter time.Duration
}

func (e OverloadError) Unwrap() error { return e.error }

// errNoEffect is the outcome of an action that was answered without an error, and left things as they were.
var errNoEffect = errors.New("the answer shows no effect")
