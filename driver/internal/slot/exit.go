package slot

import (
	"nereus/driver/internal/journal"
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

func exitOf(record journal.Task) Exit {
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
