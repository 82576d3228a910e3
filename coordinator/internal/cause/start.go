package cause

import (
	"regexp"
	"slices"

	"nereus/shared/verdict"
)

// OfFailedStart returns why a task never ran, if Nomad says so. It covers failures before the driver was called.
func OfFailedStart(alloc Allocation, task string) (verdict.Verdict, bool) {
	event, _ := lastEvent(alloc.TaskStates[task], startFailures...)
	return event.FailedStart()
}

// rpcPrefix is what the plugin protocol puts before a driver's own words.
var rpcPrefix = regexp.MustCompile(`^rpc error: code = \w+ desc = `)

var startFailures = []string{"Failed Validation", "Driver Failure", "Setup Failure", "Task hook failed", "Failed Artifact Download"}

// FailedStart returns the verdict of an event that tells of a failed start.
func (e TaskEvent) FailedStart() (verdict.Verdict, bool) {
	if !slices.Contains(startFailures, e.Type) {
		return verdict.Verdict{}, false
	}
	why := verdictFrom(verdict.StartFailed, e.Evidence())
	why.Cause = rpcPrefix.ReplaceAllString(e.Text(), "")
	return why, true
}
