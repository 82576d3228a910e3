package execution

import (
	"slices"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"nereus/shared/link"
	"nereus/shared/wire"
)

// isolating plays a driver up to the start of a step without input, and then goes on with rest.
func isolating(t *testing.T, ids *[]string, rest func(*wire.Conn)) func(*wire.Conn) {
	return func(conn *wire.Conn) {
		*ids = append(*ids, expect[link.Isolate](t, conn).Step.ID)
		_ = conn.Send(wire.Done{})
		expect[wire.Prepare](t, conn)
		expect[wire.Done](t, conn)
		rest(conn)
	}
}

func runIsolated(t *testing.T, runner Runner) (output string, err error) {
	err = runner.Isolate(t.Context(), []link.Step{{}}, func(sandboxes Sandboxes) error {
		output = ""
		_, err := sandboxes.Run([]Program{{Sink: func(piece Output) error {
			output += string(piece.Data)
			return nil
		}}})
		return err
	})
	return output, err
}

func TestIsolatedStepStartsOverAfterABreak(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var ids []string
		output, err := runIsolated(t, scripted(
			isolating(t, &ids, func(conn *wire.Conn) { write(conn, 0, "cut") }),
			answering(unavailable),
			isolating(t, &ids, func(conn *wire.Conn) {
				write(conn, 0, "whole")
				_ = conn.Send(exited)
			}),
		))
		require.NoError(t, err)
		require.Equal(t, "whole", output)
		require.NotEqual(t, ids[0], ids[1])
	})
}

func TestIsolatedStepThatAlwaysBreaksIsGivenUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var ids []string
		_, err := runIsolated(t, scripted(slices.Repeat([]func(*wire.Conn){isolating(t, &ids, func(*wire.Conn) {})}, 1000)...))
		require.ErrorIs(t, err, ErrUnreachable)
	})
}

func TestRefusalOfAnIsolatedStepIsFinal(t *testing.T) {
	busy := wire.Failf(wire.Conflict, "an execution runs")
	_, err := runIsolated(t, scripted(answering(busy)))
	require.Equal(t, busy, err)
}
