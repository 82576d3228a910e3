package sandbox

import (
	"context"
	"io"

	"nereus/shared/link"
)

// Snapshotter is a runner's Sandbox whose files can be packed, and can begin as a snapshot's.
type Snapshotter interface {
	// ImageDigest is for link.Task. Call it after Start or Adopt.
	ImageDigest(context.Context) (link.Digest, error)
	// Pack is layer.Pack for its files. It freezes the sandbox meanwhile, unless that has exited. Remove waits for it.
	Pack(ctx context.Context, w io.Writer, limit int64) (bytes int64, err error)
	// Restore puts an unpacked snapshot of that many bytes over the image of a sandbox that has run no program. It calls reenter
	// once the new files are in place. The folder must stay until Remove. After a failure the sandbox is unfit for a client.
	Restore(ctx context.Context, snapshot string, bytes int64, reenter func() error) error
	// Restored says whether Restore has succeeded, also under an earlier driver.
	Restored() bool
}
