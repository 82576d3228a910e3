package api

import (
	"math"
	"net/http"
	"slices"
	"strings"

	"nereus/coordinator/client"
	"nereus/coordinator/internal/fleet"
	"nereus/shared/link"
)

const anyEnvironment = -1

type runnerFilter struct {
	environment int
	state       link.State
	labels      labelFilter
	after       string
}

func (q *query) runnerFilter() runnerFilter {
	filter := runnerFilter{
		environment: int(q.number("executionEnvironmentId", anyEnvironment, 0, math.MaxInt32)),
		state:       link.State(q.Get("state")), after: q.Get("after"),
	}
	if !slices.Contains([]link.State{"", link.Starting, link.Idle, link.Claimed, link.Ended}, filter.state) {
		q.fail(badRequest("state: want starting, idle, claimed or ended, got %.40q", filter.state))
	}
	filter.labels = q.labelFilter()
	return filter
}

// labelFilter has names and values, of which each must match.
type labelFilter [][2]string

func (q *query) labelFilter() (filter labelFilter) {
	q.fail(checkCount("label", len(q.Values["label"]), maxLabels))
	for _, label := range q.Values["label"] {
		name, value, ok := strings.Cut(label, "=")
		if !ok {
			q.fail(badRequest("label: want NAME=VALUE, got %.40q", label))
		}
		filter = append(filter, [2]string{name, value})
	}
	return filter
}

func (f labelFilter) matches(labels link.Labels) bool {
	for _, label := range f {
		if value, ok := labels[label[0]]; !ok || value != label[1] {
			return false
		}
	}
	return true
}

func (f runnerFilter) matches(runner fleet.Entry) bool {
	if len(f.labels) > 0 && (runner.Lease == nil || !f.labels.matches(runner.Lease.Labels)) {
		return false
	}
	return runner.Runner && runner.ID > f.after &&
		(f.environment == anyEnvironment || f.environment == runner.Environment) && (f.state == "" || f.state == runner.State)
}

// listRunners pages by id, so that runners which come and go between two pages shift no others.
func (s *Server) listRunners(w *exchange, r *http.Request) error {
	q := queryOf(r)
	filter, limit := q.runnerFilter(), int(q.number("limit", defaultPageSize, 1, maxPageSize))
	owner, ownerErr := w.namedCaller()
	if q.fail(ownerErr); q.err != nil {
		return q.err
	}
	runners, err := s.coordinator.ListRunners(r.Context(), func(runner fleet.Entry) bool {
		return w.caller.Sees(runner.Task) && (owner == "" || owner == runner.Caller()) && filter.matches(runner)
	})
	if err != nil {
		return notKnownYet(err)
	}
	slices.SortFunc(runners, func(a, b fleet.Entry) int { return strings.Compare(a.ID, b.ID) })
	var page client.RunnerPage
	if len(runners) > limit {
		runners, page.Next = runners[:limit], runners[limit-1].ID
	}
	page.Runners = each(runners, func(runner fleet.Entry) client.Runner { return runnerOf(runner.Task) })
	return w.answer(page)
}
