package engine

import (
	"context"
	"errors"
	"io"
	"net"
	"regexp"
	"slices"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/client"
)

// The kinds of failure, for errors.Is.
var (
	ErrNotFound = errors.New("not found")
	// ErrConflict is a name that is taken, or a container in the wrong state, such as one that no longer runs.
	ErrConflict = errors.New("conflict")
	// ErrUnavailable is an engine that could not be reached or did not answer in time. The call may yet take effect.
	ErrUnavailable = errors.New("engine unavailable")
	// ErrNoSpace is a full disk on the node.
	ErrNoSpace = errors.New("no space")
	// ErrRefused is a request that would fail in the same way again.
	ErrRefused = errors.New("refused")

	errOther = errors.New("engine failure")
	errNode  = errors.New("node failure")
)

// Retryable says whether trying again can help. An error that this package did not classify is taken as permanent.
func Retryable(err error) bool {
	return slices.ContainsFunc([]error{ErrUnavailable, ErrNoSpace, ErrConflict, errOther, errNode},
		func(kind error) bool { return errors.Is(err, kind) })
}

// NodeFault says whether another node would probably not share the failure.
func NodeFault(err error) bool {
	return errors.Is(err, ErrUnavailable) || errors.Is(err, ErrNoSpace) || errors.Is(err, errNode)
}

// MarkNodeFault marks an error as one for which NodeFault and Retryable hold.
func MarkNodeFault(err error) error { return &failure{err.Error(), errNode, err} }

// MarkRetryable marks an error as one for which Retryable holds.
func MarkRetryable(err error) error { return &failure{err.Error(), errOther, err} }

type failure struct {
	message     string
	kind, cause error
}

func (f *failure) Error() string   { return f.message }
func (f *failure) Unwrap() []error { return []error{f.kind, f.cause} }

func classify(doing string, err error) error {
	if err == nil {
		return nil
	}
	message := strings.TrimPrefix(err.Error(), "Error response from daemon: ")
	if errors.Is(err, context.DeadlineExceeded) {
		message = "Docker did not answer in time"
	}
	return &failure{doing + ": " + message, kindOf(err), err}
}

// refusalWords identify refusals by their text. The engine reports them with status 500, or in the midst of a stream.
var refusalWords = []string{
	"manifest unknown", "no matching manifest", "repository does not exist", "unauthorized", "denied",
	"authentication required", "no basic auth credentials", "invalid reference format", "x509:",
	"executable file not found", "unable to find user", "unable to find group", "invalid tar header",
}

var versionRefusal = regexp.MustCompile(`client version \S+ is too (old|new)`)

func refusesVersion(err error) bool { return err != nil && versionRefusal.MatchString(err.Error()) }

func kindOf(err error) error {
	var network net.Error
	message := strings.ToLower(err.Error())
	switch {
	case client.IsErrConnectionFailed(err), errors.As(err, &network), errors.Is(err, context.Canceled),
		errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), refusesVersion(err):
		return ErrUnavailable
	case strings.Contains(message, "no space left on device"):
		return ErrNoSpace
	case errdefs.IsNotFound(err):
		return ErrNotFound
	case errdefs.IsConflict(err):
		return ErrConflict
	case errdefs.IsInvalidArgument(err), errdefs.IsUnauthorized(err), errdefs.IsPermissionDenied(err),
		slices.ContainsFunc(refusalWords, func(words string) bool { return strings.Contains(message, words) }):
		return ErrRefused
	}
	return errOther
}
