package link

import (
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"nereus/shared/wire"
)

// holder is a coordinator that has asked for a key.
type holder struct {
	*wire.Conn
	granted chan KeyRunner
}

func askFor(t *testing.T, keys *Keys, key string) holder {
	near, far := net.Pipe()
	h := holder{wire.NewConn(near), make(chan KeyRunner, 1)}
	t.Cleanup(func() { _ = h.Close() })
	go func() {
		defer far.Close()
		_ = keys.Serve(wire.NewConn(far), HoldKey{key}) // it fails if the holder leaves
	}()
	go func() {
		if last, err := wire.Expect[KeyRunner](h.Conn); err == nil {
			h.granted <- last
		}
	}()
	synctest.Wait()
	return h
}

func TestHoldersOfAKeyTakeTurnsAndHearOfItsRunner(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var keys Keys
		first, impatient, second := askFor(t, &keys, "key"), askFor(t, &keys, "key"), askFor(t, &keys, "key")
		require.Zero(t, <-first.granted)
		require.Zero(t, <-askFor(t, &keys, "another").granted)
		require.Zero(t, len(impatient.granted)+len(second.granted))
		require.NoError(t, impatient.Close())

		runner := KeyRunner{DriverID: "driver", RunnerID: "runner"}
		require.NoError(t, first.Send(runner))
		_, err := wire.Expect[wire.Done](first.Conn)
		require.NoError(t, err)
		require.Equal(t, runner, <-second.granted)

		require.NoError(t, second.Close())
		third := askFor(t, &keys, "key")
		require.Equal(t, runner, <-third.granted, "a holder that leaves changes nothing")
		require.NoError(t, third.Close())

		<-time.After(keyMemory + time.Second)
		require.Zero(t, <-askFor(t, &keys, "key").granted)
	})
}
