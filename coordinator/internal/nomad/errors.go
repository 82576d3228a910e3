package nomad

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"

	"github.com/hashicorp/nomad/api"

	"nereus/coordinator/internal/fleet"
)

// These come beside fleet.ErrNomadRefused, and are the only errors from which a caller may conclude anything. A
// proxy in front of Nomad sends 403 and 404 too, so each is recognised by Nomad's own words.
var (
	// ErrDenied says that the token has no right to a call.
	ErrDenied = errors.New("not allowed to this token")
	// ErrConflict says that a record has changed since it was read, and was left alone.
	ErrConflict = errors.New("changed by somebody else meanwhile")
	// errNotFound says that Nomad has no such record.
	errNotFound = errors.New("no such record")
)

// ErrNoLocks says that Nomad is older than 1.7.
var ErrNoLocks = errors.New("this Nomad has no locks, which came with version 1.7")

// hiddenAllocationWords are those in which Nomad refuses an allocation of a namespace that the token may not read.
const hiddenAllocationWords = "Unknown allocation"

var (
	notFoundWords = regexp.MustCompile(`^(job|alloc|node|variable) not found`)
	// outageWords are those in which an agent says that its servers do not answer.
	outageWords = regexp.MustCompile(`(?i)no cluster leader|no (known )?servers|leadership lost|not ready to serve|` +
		`connection refused|failed to get conn|no path to region|eof|session shutdown`)
)

// classify wraps an error of Nomad's client in those of this package.
func classify(err error) error {
	if err == nil {
		return nil
	}
	_, variableChanged := errors.AsType[api.ErrCASConflict](err)
	switch status, body := AnswerOf(err); {
	case variableChanged, strings.Contains(body, api.RegisterEnforceIndexErrPrefix):
		return fmt.Errorf("%w: %w: %w", fleet.ErrNomadRefused, ErrConflict, err)
	case status == 0, status == http.StatusTooManyRequests, status > http.StatusNotImplemented,
		status == http.StatusInternalServerError && outageWords.MatchString(body):
		return fmt.Errorf("%w: %w", fleet.ErrNomadUnreachable, err)
	case status == http.StatusNotFound && notFoundWords.MatchString(body):
		return fmt.Errorf("%w: %w: %s", fleet.ErrNomadRefused, errNotFound, body)
	case status == http.StatusInternalServerError && strings.Contains(body, hiddenAllocationWords):
		return fmt.Errorf("%w: %w: %w", fleet.ErrNomadRefused, ErrDenied, err)
	case status == http.StatusForbidden && strings.Contains(body, api.PermissionDeniedErrorContent):
		return fmt.Errorf("%w: %w: %w", fleet.ErrNomadRefused, ErrDenied, err)
	default:
		return fmt.Errorf("%w: %w", fleet.ErrNomadRefused, err)
	}
}

// AnswerOf returns the HTTP answer behind an error. The status is 0 if there was none.
func AnswerOf(err error) (status int, body string) {
	if response, ok := errors.AsType[api.UnexpectedResponseError](err); ok {
		return response.StatusCode(), response.Body()
	}
	return 0, ""
}
