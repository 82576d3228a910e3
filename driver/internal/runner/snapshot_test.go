package runner

import (
	"context"
	"io"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/semaphore"

	"nereus/driver/internal/sandbox"
	"nereus/driver/internal/snapshots"
	"nereus/shared/link"
	"nereus/shared/wire"
)

// countedPacks is a sandbox without files.
type countedPacks struct {
	sandbox.Snapshotter
	count atomic.Int64
}

func (c *countedPacks) Pack(context.Context, io.Writer, int64) (int64, error) {
	c.count.Add(1)
	return 0, nil
}

func TestARunnerHasOneSnapshotOnItsNodeAtATime(t *testing.T) {
	s, packs := newScene(t), &countedPacks{}
	s.entry.SetImageDigest("sha256:image")
	synctest.Test(t, func(t *testing.T) {
		// This runner has no supervisor, whose socket would keep Wait from returning.
		r := &Runner{ctx: t.Context(), Config: Config{Entry: s.entry, Snapshotter: packs, Snapshots: snapshots.Open(snapshots.Config{Dir: t.TempDir()})}}
		r.snapshotting = semaphore.NewWeighted(1)
		s := &scene{T: t, entry: s.entry, runner: r}
		take := func() *wire.Conn {
			defer synctest.Wait()
			return s.request(link.TakeSnapshot{})
		}
		unread, abandoned, last := take(), take(), take()
		require.EqualValues(t, 1, packs.count.Load())
		require.Nil(t, r.gate.opened, "operations go on meanwhile")

		require.NoError(t, abandoned.Close())
		synctest.Wait()
		for _, client := range []*wire.Conn{unread, last} {
			_, err := link.ReceivePacked(client, io.Discard)
			require.NoError(t, err)
		}
		require.EqualValues(t, 2, packs.count.Load())
	})
}
