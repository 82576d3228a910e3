package wire

import (
	"errors"
	"fmt"
)

// Code classifies a Failure.
type Code string

// The codes.
const (
	Invalid     Code = "invalid"     // the request makes no sense
	Unsupported Code = "unsupported" // the peer is too old for the operation
	NotFound    Code = "not_found"   // no such execution, or one that another session owns
	Conflict    Code = "conflict"    // the runner is not in the state asked for, or an id was reused for another request
	TooLarge    Code = "too_large"   // a limit on size
	TooMany     Code = "too_many"    // a limit on count
	BadPath     Code = "bad_path"    // a path is missing, unreadable or of the wrong type
	Gone        Code = "gone"        // the runner has ended, or the driver never knew it
	Unavailable Code = "unavailable" // a retry may help
	Internal    Code = "internal"    // a retry will not help
)

// Failure may take the place of any answer, and ends the operation.
type Failure struct {
	Code    Code   `json:"code"`
	Message string `json:"message"`
}

func (Failure) Kind() Kind { return KindFailure }

func (f Failure) Error() string { return f.Message }

// Failf returns a Failure.
func Failf(code Code, format string, args ...any) Failure {
	return Failure{code, fmt.Sprintf(format, args...)}
}

// AsFailure returns the Failure in err, or else an Internal one with its text.
func AsFailure(err error) Failure {
	if failure, ok := errors.AsType[Failure](err); ok {
		return failure
	}
	return Failure{Internal, err.Error()}
}

// CodeOf returns the code of the Failure in err. It is empty if the peer gave no answer.
func CodeOf(err error) Code {
	failure, _ := errors.AsType[Failure](err)
	return failure.Code
}
