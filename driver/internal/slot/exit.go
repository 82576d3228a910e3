package slot

import (
	"nereus/driver/internal/journal"
	"nereus/shared/lifecycle"
	"nereus/shared/verdict"
)

// Exit is an ending in Nomad's terms.
type Exit struct {
	Code      int
	Signal    int
	OOMKilled bool
	// Message is the verdict, for WaitTask's err. It is empty for a clean ending, since any text fails a task that Nomad
	// did not stop.
	Message string
}

// unseenCode stands for the exit code of a task that failed without one.
const unseenCode = 1

// exitOf returns the exit of a slot from the record of its last task. A slot that was vacant after that runner has not
// ended by it, and exits cleanly whatever the verdict was.
func exitOf(record journal.Task) Exit {
	if record.Ordinal > 0 && !lifecycle.EndsSlot(record.Task) {
		return Exit{}
	}
	v := record.Verdict
	exit := Exit{Signal: v.Signal, OOMKilled: v.Reason == verdict.OOMKilled}
	if v.ExitCode != nil {
		exit.Code = *v.ExitCode
	} else if !v.Expected {
		exit.Code = unseenCode
	}
	if !v.Expected || !record.StopAsked.IsZero() && v.Reason != verdict.Completed {
		exit.Message = v.String()
	}
	return exit
}
