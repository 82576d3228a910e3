package api

import (
	"testing"

	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/shared/verdict"
)

func TestLastMessage(t *testing.T) {
	cutOff := func(reason verdict.Reason) verdict.Verdict {
		return verdict.Verdict{Reason: reason, ExitCode: new(137)}.OfExecution()
	}
	timeout, general := client.Message{Type: client.Timeout}, failure(client.FailureGeneral)
	for _, tc := range []struct {
		name    string
		verdict verdict.Verdict
		want    client.Message
	}{
		{"an exit", verdict.Verdict{Reason: verdict.Exited, ExitCode: new(3)}, client.Message{Type: client.Exit, ExitCode: 3}},
		{"an exit without a code is no success", verdict.Verdict{Reason: verdict.Exited}, general},
		{"a code that CodeOcean would drop", verdict.Verdict{Reason: verdict.Exited, ExitCode: new(256)}, general},
		{"a signal", verdict.Verdict{Reason: verdict.Signaled, Signal: 11}, client.Message{Type: client.Exit, ExitCode: 139}},
		{"the command ran out of memory", verdict.Verdict{Reason: verdict.OOMKilled, Signal: 9}, failure(client.FailureOutOfMemory)},
		{"a shell's child did", verdict.Verdict{Reason: verdict.OOMKilled}, client.Message{Type: client.Exit, ExitCode: 137}},
		{"the container did", cutOff(verdict.OOMKilled), failure(client.FailureOutOfMemory)},
		{"the time limit", verdict.Verdict{Reason: verdict.TimedOut, Signal: 9}, timeout},
		{"the CPU limit", verdict.Verdict{Reason: verdict.CPUExceeded, Signal: 9}, timeout},
		{"inactivity", cutOff(verdict.Inactive), timeout},
		{"a release", cutOff(verdict.Released), failure(client.FailureReleased)},
		{"a drain", cutOff(verdict.Drained), general},
		{"a lost node", cutOff(verdict.NodeLost), general},
		{"a cancel", verdict.Verdict{Reason: verdict.Cancelled, Signal: 9}, general},
		{"a failed start", verdict.Verdict{Reason: verdict.StartFailed}, general},
	} {
		t.Run(tc.name, func(t *testing.T) { require.Equal(t, tc.want, lastMessage(tc.verdict)) })
	}
}
