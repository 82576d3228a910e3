package cause

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Evaluation is one pass of Nomad's scheduler for a job.
type Evaluation struct {
	ID, JobID, Namespace string
	Type, Status         string
	TriggeredBy          string
	FailedTGAllocs       map[string]Shortfall // by task group
	QueuedAllocations    map[string]int
	CreateIndex          uint64
	ModifyIndex          uint64
	CreateTime           int64 // Unix nanoseconds
}

// Shortfall is why the scheduler found no node for a task group.
type Shortfall struct {
	NodesFiltered, NodesExhausted          int
	ConstraintFiltered, DimensionExhausted map[string]int
	QuotaExhausted                         []string
}

// Failures returns the groups of which work was really left unplaced. A system job is meant only for the nodes that
// pass its constraints, so those it filtered are no failure.
func (e Evaluation) Failures() map[string]Shortfall {
	failures := maps.Clone(e.FailedTGAllocs)
	if (Job{Type: e.Type}).EveryNode() {
		maps.DeleteFunc(failures, func(_ string, s Shortfall) bool { return !s.exhausted() })
	}
	return failures
}

// Unplaced returns why the evaluation left work unplaced, or nothing if it did not.
func (e Evaluation) Unplaced() string {
	var causes []string
	failures := e.Failures()
	for _, group := range slices.Sorted(maps.Keys(failures)) {
		causes = append(causes, fmt.Sprintf("group %q: %s", group, failures[group]))
	}
	return strings.Join(causes, "; ")
}

// LacksRoom reports whether the evaluation left work unplaced that would fit if other work made way.
func (e Evaluation) LacksRoom() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(e.FailedTGAllocs)), Shortfall.exhausted)
}

// Unplaced returns what the Newest evaluation left unplaced.
func Unplaced(evaluations []Evaluation) string { return Newest(evaluations).Unplaced() }

// Newest returns the evaluation whose result is the latest, or the zero value. The scheduler may take evaluations in
// another order than they were made in. One that was cancelled while blocked keeps its old shortfall, so it does not count.
func Newest(evaluations []Evaluation) (newest Evaluation) {
	for _, e := range evaluations {
		hasResult := e.Status == "complete" || e.Status != "canceled" && len(e.FailedTGAllocs) > 0
		if hasResult && cmp.Or(cmp.Compare(e.ModifyIndex, newest.ModifyIndex), cmp.Compare(e.CreateIndex, newest.CreateIndex)) >= 0 {
			newest = e
		}
	}
	return newest
}

func (s Shortfall) exhausted() bool { return s.NodesExhausted > 0 || len(s.QuotaExhausted) > 0 }

func (s Shortfall) String() string {
	var parts []string
	for _, dimension := range slices.Sorted(maps.Keys(s.DimensionExhausted)) {
		parts = append(parts, asShortage(dimension)+" on "+nodes(s.DimensionExhausted[dimension]))
	}
	for _, quota := range s.QuotaExhausted {
		parts = append(parts, "quota: "+quota)
	}
	for _, constraint := range slices.Sorted(maps.Keys(s.ConstraintFiltered)) {
		parts = append(parts, fmt.Sprintf("%s filtered by %q", nodes(s.ConstraintFiltered[constraint]), constraint))
	}
	switch {
	case s.exhausted() && len(parts) == 0:
		return "resources exhausted on " + nodes(s.NodesExhausted)
	case s.exhausted():
		return strings.Join(parts, ", ")
	case len(parts) == 0:
		return "no node is eligible"
	default:
		return "no node is eligible: " + strings.Join(parts, ", ")
	}
}

// asShortage words one of Nomad's dimensions. Some are only a resource's name, such as "memory". Others already say what is
// wrong: "memory exhausted" in old versions, or "network: port collision".
func asShortage(dimension string) string {
	if strings.Contains(dimension, " ") {
		return dimension
	}
	return dimension + " exhausted"
}

func nodes(count int) string {
	if count == 1 {
		return "1 node"
	}
	return fmt.Sprint(count, " nodes")
}
