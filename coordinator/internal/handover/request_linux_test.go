package handover

import (
	"context"
	"errors"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAReloadIsAnsweredAfterALackOfDescriptors(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	listener, err := net.ListenUnix("unix", addressOf(os.Getpid()))
	require.NoError(t, err)
	defer listener.Close()
	p, failed := &Process{requests: make(chan Request)}, false
	go p.passRequests(func() (*net.UnixConn, error) {
		if !failed {
			failed = true
			return nil, syscall.EMFILE
		}
		return listener.AcceptUnix()
	})
	go func() {
		request, _ := p.Next(ctx)
		request.Answer(errors.New("a wrong setting"))
	}()
	require.EqualError(t, Reload(ctx, os.Getpid()), "not reloaded: a wrong setting")
}
