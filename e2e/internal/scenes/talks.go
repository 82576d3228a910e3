package scenes

import (
	"context"
	"fmt"
	"time"

	"github.com/stretchr/testify/assert"

	"nereus/coordinator/client"
	"nereus/e2e/internal/reasons"
	"nereus/e2e/internal/talk"
	"nereus/shared/verdict"
)

// Talk starts a program into and out of which numbered lines keep flowing.
func (s Scene) Talk(r client.Runner) *talk.Talk {
	s.T.Helper()
	ctx, cancel := context.WithTimeout(s.Ctx, 5*time.Minute)
	s.T.Cleanup(cancel)
	conversation, err := talk.Start(ctx, s.Client, r.ID)
	s.Must(err)
	s.Must(conversation.Flowing())
	return conversation
}

// Intact checks that the program has run on, over one connection, with nothing lost or repeated either way.
func (s Scene) Intact(conversation *talk.Talk) {
	s.T.Helper()
	conversation.RequireIntact(s.T)
}

// CutOff checks that the stream ends with the general error, and that its verdict blames the runner's end. The last
// message does not wait for Nomad's reason for a stop, so it may say no more than stopped.
func (s Scene) CutOff(conversation *talk.Talk, reason verdict.Reason) {
	s.T.Helper()
	outcome := conversation.Wait()
	s.Must(outcome.Err)
	assert.Equal(s.T, "error "+client.FailureGeneral, fmt.Sprintf("%s %s", outcome.Last.Type, outcome.Last.Data))
	assert.True(s.T, reasons.MayBecome(outcome.Last.Verdict.RunnerReason, reason), "want %s, got %+v", reason, *outcome.Last.Verdict)
	assert.Zero(s.T, outcome.Lost, "bytes lost or repeated")
}
