package api

import (
	"nereus/coordinator/client"
	"nereus/shared/verdict"
)

const (
	signalBase = 128
	// shellKilled is how a shell exits whose child got SIGKILL.
	shellKilled = signalBase + 9
)

// lastMessage returns the ending of Poseidon's stream for a verdict. It gives an exit only if the program's own end was seen.
func lastMessage(v verdict.Verdict) client.Message {
	runnerEnded := func(reason verdict.Reason) bool { return v.Reason == verdict.RunnerEnded && v.RunnerReason == reason }
	switch {
	case v.Reason == verdict.Exited && v.ExitCode != nil:
		return exit(*v.ExitCode)
	case v.Reason == verdict.Signaled:
		return exit(signalBase + v.Signal)
	case v.Reason == verdict.OOMKilled && v.Signal == 0:
		return exit(shellKilled)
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
