package execution

import (
	"context"
	"io"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/coordinator/internal/control"
	"nereus/coordinator/internal/fleet"
	"nereus/shared/link"
	"nereus/shared/retry"
	"nereus/shared/verdict"
	"nereus/shared/wire"
)

// script plays a driver: each connection gets the next act, and after the last the node is lost. It forces the orders of
// frames and breaks that a real link gives only by chance.
type script struct{ acts []func(*wire.Conn) }

func scripted(acts ...func(*wire.Conn)) Runner {
	return Runner{Coordinator: &script{acts}, ID: "runner"}
}

func (s *script) Open(context.Context, link.Route) (*wire.Conn, error) {
	if len(s.acts) == 0 {
		return nil, &control.GoneError{Verdict: &verdict.Verdict{Reason: verdict.NodeLost}}
	}
	act := s.acts[0]
	s.acts = s.acts[1:]
	near, far := net.Pipe()
	go func() {
		defer far.Close()
		act(wire.NewConn(far))
	}()
	return wire.NewConn(near), nil
}

func (s *script) Resume(ctx context.Context, to link.Route) (*wire.Conn, error) {
	return s.Open(ctx, to)
}
func (s *script) Refine(e link.Execution) link.Execution { return e }
func (s *script) Patience() time.Duration                { return 10 * time.Second }
func (s *script) Instance() string                       { return "instance" }
func (s *script) WhyGone(context.Context, string) error {
	return &control.GoneError{Verdict: &verdict.Verdict{Reason: verdict.Drained}}
}

func expect[M wire.Message](t *testing.T, conn *wire.Conn) M {
	message, err := wire.Expect[M](conn)
	assert.NoError(t, err)
	return message
}

func expectInput(t *testing.T, conn *wire.Conn, offset int64, data string) {
	frame, _ := conn.Receive()
	chunk, err := wire.DecodeChunk(frame)
	assert.NoError(t, err)
	assert.Equal(t, wire.Chunk{Stream: wire.Stdin, Offset: offset, Data: []byte(data)}, chunk)
}

func write(conn *wire.Conn, offset int64, data string) {
	conn.QueueChunk(wire.Chunk{Stream: wire.Stdout, Offset: offset, Data: []byte(data)})
	_ = conn.Flush()
}

// answering reads a request and sends the answers.
func answering(answers ...wire.Message) func(*wire.Conn) {
	return func(conn *wire.Conn) {
		_, _ = conn.Receive()
		_ = conn.Send(answers...)
	}
}

var (
	exited      = link.Execution{Verdict: &verdict.Verdict{Reason: verdict.Exited}}
	unavailable = wire.Failf(wire.Unavailable, "away")
)

func follow(t *testing.T, runner Runner, input string) (output string, record link.Execution, err error) {
	program, err := runner.Attach(t.Context(), "e", wire.Offsets{})
	require.NoError(t, err)
	program.Write([]byte(input))
	record, err = program.Follow(t.Context(), func(piece Output) error {
		output += strings.Repeat("?", int(piece.Lost)) + string(piece.Data)
		return nil
	})
	require.NoError(t, program.Close(t.Context()))
	return output, record, err
}

func TestResumeLosesAndRepeatsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var first wire.Attach
		output, record, err := follow(t, scripted(
			func(conn *wire.Conn) { first = expect[wire.Attach](t, conn) }, // the answer is lost
			func(conn *wire.Conn) {
				assert.Equal(t, first, expect[wire.Attach](t, conn))
				_ = conn.Send(wire.Attached{})
				expectInput(t, conn, 0, "input")
				write(conn, 0, "one")
			},
			answering(unavailable),
			answering(wire.Attached{Received: 5}, wire.Failf(wire.Conflict, "an earlier attempt arrived late")),
			func(conn *wire.Conn) {
				assert.Equal(t, wire.Attach{ID: "e", Session: first.Session, From: wire.Offsets{Stdout: 3}}, expect[wire.Attach](t, conn))
				_ = conn.Send(wire.Attached{Received: 5})
				write(conn, 0, "on")
				write(conn, 2, "e two")
				_ = conn.Send(exited)
			},
		), "input")
		require.NoError(t, err)
		require.Equal(t, "one two", output)
		require.Equal(t, exited, record)
	})
}

func TestAClientThatWasSupersededDuringABreakIsToldSo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, _, err := follow(t, scripted(
			answering(wire.Attached{Detached: true}),
			func(conn *wire.Conn) {
				assert.True(t, expect[wire.Attach](t, conn).Again)
				_ = conn.Send(wire.Failf(wire.Conflict, "another client has attached"))
			},
		), "")
		require.ErrorIs(t, err, ErrSuperseded)
	})
}

func TestInputIsSentAgainFromWhereItArrived(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, record, err := follow(t, scripted(
			answering(wire.Attached{Received: 10, Detached: true}),
			func(conn *wire.Conn) {
				answering(wire.Attached{Received: 12})(conn)
				expectInput(t, conn, 12, "put")
				_ = conn.Send(exited)
			},
		), "input")
		require.NoError(t, err)
		require.Equal(t, exited, record)
	})
}

func TestEndings(t *testing.T) {
	attached := answering(wire.Attached{})
	for want, acts := range map[string][]func(*wire.Conn){
		"runner_ended (node_lost)": {attached},
		"runner_ended (drained)":   {attached, answering(wire.Failf(wire.Gone, "gone"))},
		"exited":                   {attached, answering(exited)},
	} {
		synctest.Test(t, func(t *testing.T) {
			_, record, err := follow(t, scripted(acts...), "")
			require.NoError(t, err)
			require.Equal(t, want, record.Verdict.String())
		})
	}
}

func TestEndWithoutAVerdictIsAnErrorAndCancels(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var cancel wire.Control
		_, _, err := follow(t, scripted(answering(wire.Attached{}, link.Execution{}), answering(unavailable), func(conn *wire.Conn) {
			cancel = expect[wire.Control](t, conn)
			_ = conn.Send(exited)
		}), "")
		require.ErrorIs(t, err, wire.ErrProtocol)
		require.Equal(t, wire.Control{ID: "e", Cancel: true}, cancel)
	})
}

func TestOutputIsAcknowledgedOnlyOncePassedOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		program, err := scripted(func(conn *wire.Conn) {
			answering(wire.Attached{})(conn)
			write(conn, 0, strings.Repeat("x", ackAfter))
			assert.Equal(t, wire.Ack{Stdout: ackAfter}, expect[wire.Ack](t, conn))
			assert.Equal(t, time.Hour, time.Since(began))
			_ = conn.Send(exited)
		}).Attach(t.Context(), "e", wire.Offsets{})
		require.NoError(t, err)
		record, err := program.Follow(t.Context(), func(Output) error {
			return retry.Wait(t.Context(), time.Hour)
		})
		require.NoError(t, err)
		require.Equal(t, exited, record)
	})
}

func TestOperationGivesUpAfterItsPatience(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		acts := make([]func(*wire.Conn), 1000)
		for i := range acts {
			acts[i] = answering(unavailable)
		}
		began := time.Now()
		_, err := scripted(acts...).Prepare(t.Context(), wire.Prepare{})
		require.ErrorIs(t, err, ErrUnreachable)
		require.InDelta(t, repeatFor, time.Since(began), float64(control.Pacing.Longest))
	})
}

// unlinked fails its first attempts at once, as when the link has just broken. If they are used up and the script is too,
// it waits for a link that never comes.
type unlinked struct {
	*script
	failures int
}

func (u *unlinked) Open(ctx context.Context, to link.Route) (*wire.Conn, error) {
	if u.failures--; u.failures < 0 {
		if len(u.acts) > 0 {
			return u.script.Open(ctx, to)
		}
		<-ctx.Done()
	}
	return nil, fleet.ErrNodeUnreachable
}

func TestOperationWaitsForItsNode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		returning := &unlinked{&script{[]func(*wire.Conn){answering(exited)}}, 3}
		record, err := Runner{Coordinator: returning, ID: "runner"}.Prepare(t.Context(), wire.Prepare{})
		require.NoError(t, err)
		require.Equal(t, exited, record)

		began, away := time.Now(), &unlinked{script: &script{}}
		_, err = Runner{Coordinator: away, ID: "runner"}.Prepare(t.Context(), wire.Prepare{})
		require.ErrorIs(t, err, fleet.ErrNodeUnreachable)
		require.Equal(t, away.Patience(), time.Since(began))
	})
}

func TestDownloadIsRepeatedOnlyBeforeItBegins(t *testing.T) {
	sending := func(size int64, content string, rest ...wire.Message) func(*wire.Conn) {
		return func(conn *wire.Conn) {
			answering(wire.FileInfo{Size: size})(conn)
			conn.QueueData([]byte(content))
			_ = conn.Send(rest...)
		}
	}
	whole := sending(2, "ab", wire.Done{})
	for _, tc := range []struct {
		first   func(*wire.Conn)
		content string
		err     error
	}{
		{answering(), "ab", nil},
		{sending(2, "a"), "a", ErrUnreachable},
		{sending(2, "a", wire.Done{}), "a", wire.ErrProtocol},
		{sending(2, "abc", wire.Done{}), "", wire.ErrProtocol},
	} {
		synctest.Test(t, func(t *testing.T) {
			var content strings.Builder
			err := scripted(tc.first, whole).Download(t.Context(), wire.Download{}, func(int64) io.Writer { return &content })
			require.ErrorIs(t, err, tc.err)
			require.Equal(t, tc.content, content.String())
		})
	}
}

func TestUploadIsNotRepeatedWithTheRestOfItsContent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		receiving := func(frames int) func(*wire.Conn) {
			return func(conn *wire.Conn) {
				for range frames {
					_, _ = conn.Receive()
				}
			}
		}
		_, err := scripted(receiving(0), receiving(3), func(conn *wire.Conn) {
			receiving(3)(conn)
			_ = conn.Send(wire.Updated{})
		}).Upload(t.Context(), client.File{Path: "a"}, strings.NewReader("content"))
		require.ErrorIs(t, err, ErrUnreachable)
	})
}
