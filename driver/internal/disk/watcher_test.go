package disk

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/require"
)

// fullRunner is always 50 MB large.
type fullRunner struct {
	over      atomic.Bool
	cancelled chan struct{}
}

func (*fullRunner) Measure(context.Context) (int64, error)              { return 50 << 20, nil }
func (r *fullRunner) SetOverLimit(over bool)                            { r.over.Store(over) }
func (r *fullRunner) OverLimit() bool                                   { return r.over.Load() }
func (r *fullRunner) CancelPrograms(context.Context, string, time.Time) { r.cancelled <- struct{}{} }
func (*fullRunner) End(string)                                          {}

func TestARunnerThatWasClearedIsHeldToItsLimitAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const interval = time.Second
		watcher := NewWatcher(func() []string { return nil }, interval, hclog.NewNullLogger())
		runner := &fullRunner{cancelled: make(chan struct{}, 1)}
		watcher.Watch(t.Context(), runner, nil, 40<<20, false)
		go watcher.Run(t.Context())
		cancelledSoon := func() bool {
			select {
			case <-runner.cancelled:
				return true
			case <-time.After(3 * interval):
				return false
			}
		}
		require.True(t, cancelledSoon())
		require.False(t, cancelledSoon(), "it has written nothing more")
		runner.SetOverLimit(false) // a copy has found room, and a program has filled it before the watcher looked
		require.True(t, cancelledSoon())
	})
}
