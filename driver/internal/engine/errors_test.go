package engine

import (
	"context"
	"errors"
	"path/filepath"
	"testing"
	"time"

	"github.com/containerd/errdefs"
	"github.com/stretchr/testify/require"
)

func TestErrorsSayWhetherARetryCanHelp(t *testing.T) {
	for _, tc := range []struct {
		err                  error
		retryable, nodeFault bool
	}{
		{context.DeadlineExceeded, true, true},
		{errors.New("write /x: no space left on device"), true, true},
		{errors.New("dial tcp 127.0.0.1:5000: connect: connection refused"), true, false},
		{errors.New("toomanyrequests: slow down"), true, false},
		{errors.New("unauthorized: authentication required"), false, false},
		{errdefs.ErrNotFound, false, false},
		{errdefs.ErrInvalidArgument, false, false},
	} {
		err := classify("doing", tc.err)
		require.Equal(t, tc.retryable, Retryable(err), err)
		require.Equal(t, tc.nodeFault, NodeFault(err), err)
	}
}

func TestAnAbsentEngineIsUnavailable(t *testing.T) {
	c, err := New("unix://"+filepath.Join(t.TempDir(), "none"), time.Minute)
	require.NoError(t, err)
	require.ErrorIs(t, c.Ping(t.Context()), ErrUnavailable)
	_, err = c.Inspect(t.Context(), "a")
	require.ErrorIs(t, err, ErrUnavailable)
	require.NotErrorIs(t, err, ErrNotFound)
}
