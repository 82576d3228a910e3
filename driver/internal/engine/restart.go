package engine

import (
	"context"
	"errors"
	"io"
	"path/filepath"
	"time"

	"github.com/docker/docker/api/types/events"
	"github.com/docker/docker/api/types/filters"
	"golang.org/x/sys/unix"
)

// Started returns when the engine last started, or zero if that cannot be told. Its API does not say, but at each start
// it makes a new folder for temporary files.
func (i Info) Started() time.Time {
	var folder unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, filepath.Join(i.RootDir, "tmp"), 0, unix.STATX_BTIME, &folder)
	if err != nil || i.RootDir == "" || folder.Mask&unix.STATX_BTIME == 0 {
		return time.Time{}
	}
	return time.Unix(folder.Btime.Sec, int64(folder.Btime.Nsec))
}

// Accepting reports whether the engine takes a new connection. One that shuts down still serves those it has.
func (c *Client) Accepting(ctx context.Context) bool {
	fresh, err := New(c.endpoint, c.timeout)
	if err != nil {
		return false
	}
	defer func() { _ = fresh.Close() }()
	return fresh.Ping(ctx) == nil
}

// History returns those events of a container since that time which the engine still remembers.
func (c *Client) History(ctx context.Context, id string, since time.Time) (history []Event, err error) {
	err = c.call(ctx, "read Docker's events", func(ctx context.Context) error {
		options := events.ListOptions{
			Since: timestamp(since), Until: timestamp(time.Now()), Filters: filters.NewArgs(filters.Arg("container", id)),
		}
		if err := c.follow(ctx, options, func(event Event) { history = append(history, event) }); !errors.Is(err, io.EOF) {
			return err
		}
		return nil
	})
	return history, err
}
