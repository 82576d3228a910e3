// Package reasons says how a verdict may change, for the tests that watch one.
package reasons

import (
	"slices"

	"nereus/shared/verdict"
)

// RefinesStopped reports whether a runner that ends for this reason may read as stopped until Nomad has said why.
func RefinesStopped(reason verdict.Reason) bool {
	return slices.Contains([]verdict.Reason{verdict.Drained, verdict.Restarted, verdict.Preempted, verdict.TimedOut, verdict.Failed}, reason)
}

// MayBecome reports whether a verdict may go from one reason to the other: only Nomad's reason for a stop comes late.
func MayBecome(early, final verdict.Reason) bool {
	return early == final || early == verdict.Stopped && RefinesStopped(final)
}
