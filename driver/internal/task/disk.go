package task

import (
	"context"
	"time"

	"nereus/driver/internal/disk"
	"nereus/driver/internal/ending"
	"nereus/shared/verdict"
)

// diskUser makes a claimed runner a disk.Runner.
type diskUser struct{ *task }

func (u diskUser) Measure(ctx context.Context) (int64, error) {
	if dirs := u.writable.Load(); dirs != nil && len(*dirs) > 0 {
		if size, err := disk.Measure(ctx, *dirs); err == nil {
			return size, nil
		}
	}
	return u.node.docker.WrittenBytes(ctx, u.container())
}

func (u diskUser) SetOverLimit(over bool) { u.runner.Load().SetOverDiskLimit(over) }

func (u diskUser) CancelPrograms(ctx context.Context, cause string) {
	u.runner.Load().CancelRunning(ctx, cause)
}

func (u diskUser) End(cause string) { u.entry.End(ending.ByDriver(verdict.Failed, time.Now(), cause)) }
