// Package soak runs random faults under steady load, records what clients saw, and judges that history afterwards.
package soak

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"nereus/e2e/internal/reasons"
	"nereus/shared/verdict"
)

// aftermath is how long after its healing a fault may still be blamed, since Nomad and Docker act late.
const aftermath = 15 * time.Second

// History is all that the clients and the fault injector saw.
type History struct {
	Seed     uint64
	Faults   []Fault
	Sessions []Session
}

// Fault is one injected fault, with the harm that it may do.
type Fault struct {
	Name          string
	Began, Healed time.Time
	// Ends is the reason with which it may end runners. Each field after it that is set narrows them down.
	Ends                           verdict.Reason `json:",omitempty"`
	NodeID, AllocationID, RunnerID string         `json:",omitempty"`
	Environment                    int            `json:",omitempty"`
	// BreaksStreams says that clients may lose their connections.
	BreaksStreams bool `json:",omitempty"`
}

// Session is one client's time with one runner.
type Session struct {
	RunnerID, AllocationID, NodeID string
	Environment                    int
	// Used says that the runner came with another's files, and Swapped that it later lacked the client's own.
	Used, Swapped bool `json:",omitempty"`
	Executions    []Execution
	Released      bool
	// Early is the runner's verdict as the session ended, and Final once Nomad has had time to refine it.
	Early, Final *verdict.Verdict
	// Last is its verdict at the end of the whole run. It is read only if Final is unexpected: others may be forgotten.
	Last *verdict.Verdict `json:",omitempty"`
}

// Execution is one program as its client saw it.
type Execution struct {
	Want         string // the verdict that it earns if nothing interferes
	Began, Ended time.Time
	Got          *verdict.Verdict // nil if the stream broke
	Error        string           `json:",omitempty"`
	LostBytes    int              `json:",omitempty"`
}

// Judgement lists what a history holds against Nereus.
type Judgement struct {
	FreshRunners, Executions, LostBytes int
	WrongVerdicts, DoubleClaims         []string
}

// Judge applies the promises of docs/reliability.md.
func (h History) Judge() Judgement {
	var j Judgement
	seen := map[string]bool{}
	for _, s := range h.Sessions {
		if seen[s.RunnerID] || s.Used {
			j.DoubleClaims = append(j.DoubleClaims, s.RunnerID)
		} else {
			j.FreshRunners++
		}
		seen[s.RunnerID] = true
		objections := []string{h.objectToRunner(s)}
		for _, e := range s.Executions {
			j.Executions++
			j.LostBytes += e.LostBytes
			objections = append(objections, h.objectToExecution(s, e))
		}
		for _, objection := range objections {
			if objection != "" {
				j.WrongVerdicts = append(j.WrongVerdicts, s.RunnerID+": "+objection)
			}
		}
	}
	return j
}

func (h History) objectToRunner(s Session) string {
	switch {
	case s.Swapped:
		return "it lost its files"
	case s.Final == nil:
		return "it has no verdict"
	case s.Early != nil && !reasons.MayBecome(s.Early.Reason, s.Final.Reason):
		return fmt.Sprintf("its verdict changed from %s to %s", s.Early, s.Final)
	case !s.Final.Expected && (s.Last == nil || s.Last.Reason != s.Final.Reason):
		return fmt.Sprintf("its unexpected verdict %s later read %v", s.Final, s.Last)
	case s.Released && s.Final.Reason == verdict.Released:
	case !slices.ContainsFunc(h.Faults, func(f Fault) bool { return f.explains(s) }):
		return fmt.Sprintf("nothing explains its verdict %s", s.Final)
	}
	return ""
}

func (h History) objectToExecution(s Session, e Execution) string {
	switch {
	case e.Got == nil:
		if !slices.ContainsFunc(h.Faults, func(f Fault) bool { return f.BreaksStreams && f.overlaps(e.Began, e.Ended) }) {
			return "a stream broke: " + e.Error
		}
	case e.Got.Reason == verdict.RunnerEnded:
		if s.Final == nil || s.Final.Reason == verdict.Released || !reasons.MayBecome(e.Got.RunnerReason, s.Final.Reason) {
			return fmt.Sprintf("an execution got %s, and its runner %v", e.Got, s.Final)
		}
	case !strings.HasPrefix(e.Got.String()+":", e.Want+":"):
		return fmt.Sprintf("an execution got %s in place of %s", e.Got, e.Want)
	}
	return ""
}

func (f Fault) explains(s Session) bool {
	return f.Ends == s.Final.Reason && f.overlaps(s.Final.Time, s.Final.Time) && (s.NodeID == "" || within(f.NodeID, s.NodeID)) &&
		within(f.Environment, s.Environment) && within(f.AllocationID, s.AllocationID) && within(f.RunnerID, s.RunnerID)
}

// within reports whether a fault's scope, which is everything if it is not set, covers the value.
func within[T comparable](scope, value T) bool { return scope == *new(T) || scope == value }

func (f Fault) overlaps(from, to time.Time) bool {
	return !to.Before(f.Began) && from.Before(f.Healed.Add(aftermath))
}
