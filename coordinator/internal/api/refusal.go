package api

import (
	"cmp"
	"errors"
	"net/http"
	"time"

	"nereus/coordinator/client"
	"nereus/coordinator/internal/budget"
	"nereus/coordinator/internal/control"
	"nereus/coordinator/internal/execution"
	"nereus/coordinator/internal/fleet"
	"nereus/coordinator/internal/grading"
	"nereus/coordinator/internal/store"
	"nereus/shared/wire"
)

// briefPause is the Retry-After of a refusal for which nobody has a better estimate.
const briefPause = time.Second

var (
	errShuttingDown = &client.Error{Status: http.StatusServiceUnavailable, Message: "the coordinator is shutting down", RetryAfter: briefPause}
	errKeyReused    = &client.Error{Status: http.StatusUnprocessableEntity, Message: client.IdempotencyHeader + ": was used for a different request"}
	// errNoEnvironment has no body, as Poseidon's 404s on the routes of environments have none.
	errNoEnvironment = &client.Error{Status: http.StatusNotFound}
)

var answersByError = []struct {
	err    error
	answer client.Error // without its message
}{
	{fleet.ErrMaxRunners, client.Error{Status: http.StatusTooManyRequests, Quota: client.QuotaRunners}},
	{store.ErrShareFull, client.Error{Status: http.StatusTooManyRequests, Quota: client.QuotaStore}},
	{fleet.ErrUnknownEnvironment, client.Error{Status: http.StatusNotFound}},
	{store.ErrNoSnapshot, client.Error{Status: http.StatusNotFound}},
	{fleet.ErrOtherImage, client.Error{Status: http.StatusConflict}},
	{budget.ErrExhausted, client.Error{Status: http.StatusTooManyRequests}},
	{budget.ErrTooLarge, client.Error{Status: http.StatusRequestEntityTooLarge}},
	{store.ErrMismatch, client.Error{Status: http.StatusBadRequest}},
	{store.ErrTooLarge, client.Error{Status: http.StatusRequestEntityTooLarge}},
	{store.ErrDamaged, client.Error{Status: http.StatusInternalServerError}},
	{store.ErrFull, client.Error{Status: http.StatusInsufficientStorage}},
	{store.ErrUnavailable, client.Error{Status: http.StatusServiceUnavailable}},
	{fleet.ErrCannotIsolate, client.Error{Status: http.StatusNotImplemented}},
	{fleet.ErrCannotSnapshot, client.Error{Status: http.StatusNotImplemented}},
	{fleet.ErrCannotKeepAlive, client.Error{Status: http.StatusNotImplemented}},
	{fleet.ErrOverload, client.Error{Status: http.StatusInternalServerError, Code: client.NomadOverload}},
	{fleet.ErrNomadUnreachable, client.Error{Status: http.StatusInternalServerError, Code: client.NomadUnreachable}},
	{fleet.ErrNomadRefused, client.Error{Status: http.StatusInternalServerError, Code: client.NomadInternalServerError}},
	// Never a 410: CodeOcean answers that by grading on a new, empty runner.
	{fleet.ErrNodeUnreachable, client.Error{Status: http.StatusServiceUnavailable, Code: client.NomadUnreachable}},
	{execution.ErrUnreachable, client.Error{Status: http.StatusServiceUnavailable, Code: client.NomadUnreachable}},
}

var statusByCode = map[wire.Code]int{
	wire.Invalid:     http.StatusBadRequest,
	wire.NotFound:    http.StatusNotFound,
	wire.Conflict:    http.StatusConflict,
	wire.TooLarge:    http.StatusRequestEntityTooLarge,
	wire.BadPath:     http.StatusFailedDependency,
	wire.TooMany:     http.StatusTooManyRequests,
	wire.Unsupported: http.StatusNotImplemented,
	wire.Unavailable: http.StatusServiceUnavailable,
}

// notKnownYet is the answer in place of counts or lists that would be too low, as right after a start.
func notKnownYet(err error) error {
	return &client.Error{Status: http.StatusServiceUnavailable, Code: client.NomadUnreachable, Message: err.Error()}
}

// refusalOf returns what a client is told of an error.
func refusalOf(err error) client.Error {
	refusal := classify(err)
	if refusal.Status >= http.StatusInternalServerError {
		refusal.Code = cmp.Or(refusal.Code, client.Unknown)
	}
	if refusal.Status == http.StatusTooManyRequests || refusal.Code == client.NomadOverload {
		queue, _ := errors.AsType[fleet.OverloadError](err)
		refusal.RetryAfter = max(queue.RetryAfter, briefPause)
	}
	return refusal
}

func classify(err error) client.Error {
	if errors.Is(err, fleet.ErrKeyReused) {
		return *errKeyReused
	}
	if own, ok := errors.AsType[*client.Error](err); ok {
		return *own
	}
	message := cmp.Or(err.Error(), "the runner gave no reason")
	if _, gone := errors.AsType[*control.GoneError](err); gone {
		return client.Error{Status: http.StatusGone, Message: message}
	}
	if _, badFiles := errors.AsType[grading.CopyError](err); badFiles {
		return client.Error{Status: http.StatusBadRequest, Message: message}
	}
	if missing, ok := errors.AsType[store.MissingError](err); ok {
		return client.Error{Status: http.StatusFailedDependency, Message: message, MissingBlobs: &missing.Digests}
	}
	for _, known := range answersByError {
		if errors.Is(err, known.err) {
			known.answer.Message = message
			return known.answer
		}
	}
	return client.Error{Status: cmp.Or(statusByCode[wire.CodeOf(err)], http.StatusInternalServerError), Message: message}
}
