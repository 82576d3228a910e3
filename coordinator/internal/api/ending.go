package api

import (
	"nereus/coordinator/client"
	"nereus/shared/signals"
	"nereus/shared/verdict"
)

// lastMessage returns the ending of Poseidon's stream for a verdict. It gives an exit only if the program's own end was seen.
func lastMessage(v verdict.Verdict) client.Message {
	runnerEnded := func(reason verdict.Reason) bool { return v.Reason == verdict.RunnerEnded && v.RunnerReason == reason }
	switch {
	case v.Reason == verdict.Exited && v.ExitCode != nil:
		return exit(*v.ExitCode)
	case v.Reason == verdict.Signaled:
		return exit(signals.ExitBase + v.Signal)
	case v.Reason == verdict.OOMKilled && v.Signal == 0:
		return exit(signals.KilledCode)
	case v.Reason == verdict.OOMKilled, runnerEnded(verdict.OOMKilled):
		return failure(client.FailureOutOfMemory)
	case v.Reason == verdict.TimedOut, v.Reason == verdict.CPUExceeded, runnerEnded(verdict.Inactive):
		return client.Message{Type: client.Timeout}
	case runnerEnded(verdict.Released):
		return failure(client.FailureReleased)
	default:
		return failure(client.FailureGeneral)
	}
}

// exit keeps to the codes that CodeOcean accepts, whatever a runner claims.
func exit(code int) client.Message {
	if code < 0 || code > 255 {
		return failure(client.FailureGeneral)
	}
	return client.Message{Type: client.Exit, ExitCode: code}
}

func failure(text string) client.Message {
	return client.Message{Type: client.Failure, Data: []byte(text)}
}

// endedByDriver reports whether the driver ended a program or its runner for what the program did, such as passing the
// disk limit. The verdict's cause is then a sentence for the program's author.
func endedByDriver(v verdict.Verdict) bool {
	return v.Cause != "" && !v.Expected && (v.Reason == verdict.Cancelled || v.RunnerReason == verdict.Failed)
}
