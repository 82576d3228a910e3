package wire

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheLargestProgramCanBeSentWhateverItsBytes(t *testing.T) {
	for _, character := range []string{"<", `"`, "\x01"} {
		spec := Spec{Args: slices.Repeat([]string{strings.Repeat(character, MaxArgumentSize)}, 4), Dir: strings.Repeat(character, MaxPathLength)}
		spec.Args[0] = spec.Args[0][1:]
		require.Equal(t, MaxProgramSize, spec.ProgramSize())
		conn, sent := NewConn(&buffer{}), Attach{ID: "a", Prepare: &Prepare{ID: "a", Spec: spec}}
		require.NoError(t, conn.Send(sent, Done{}))

		frame, err := conn.ReceiveRequest()
		require.NoError(t, err)
		require.NoError(t, Handle(frame, func(got Attach) error {
			require.Equal(t, sent, got)
			return nil
		}))
		_, err = Expect[Done](conn)
		require.NoError(t, err)
	}
}

// An older peer knows no Part frames, and must still get every single command.
func TestACommandAloneFitsOneFrame(t *testing.T) {
	conn := NewConn(&buffer{})
	require.NoError(t, conn.Send(Prepare{Spec: Spec{Command: strings.Repeat("\x01", MaxArgumentSize)}}))
	_, err := Expect[Prepare](conn)
	require.NoError(t, err)
}

func TestEndlessPartsAreRefused(t *testing.T) {
	conn := NewConn(&buffer{})
	for range 5 {
		conn.QueueFrame(Frame{KindPart, make([]byte, MaxPayload)})
	}
	require.NoError(t, conn.Flush())
	_, err := conn.ReceiveRequest()
	require.ErrorIs(t, err, ErrProtocol)
}

func TestARequestThatCannotBeDecodedIsInvalid(t *testing.T) {
	require.Equal(t, Invalid, CodeOf(Handle(Frame{KindList, []byte("{")}, func(List) error { return nil })))
}
