package direct

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"nereus/driver/internal/process"
	"nereus/driver/internal/sandbox"
	"nereus/shared/link"
)

func (c *container) ImageDigest(ctx context.Context) (link.Digest, error) {
	return c.root.ImageDigest(ctx)
}

func (c *container) Pack(ctx context.Context, w io.Writer, limit int64) (int64, error) {
	if err := c.isolating.Acquire(ctx, 1); err != nil {
		return 0, err
	}
	defer c.isolating.Release(1)
	if c.State() != sandbox.Exited {
		defer c.group.Thaw()
		freezing, cancel := context.WithTimeout(ctx, freezeWait)
		defer cancel()
		if err := c.group.Freeze(freezing); err != nil {
			return 0, err
		}
	}
	return c.root.Pack(ctx, w, limit)
}

func (c *container) Restored() bool { return c.root.HasSnapshot() }

// Restore changes the root under the idle container. A second container would cost as much as the first again, and would have
// the runtime work in hostile files.
func (c *container) Restore(ctx context.Context, snapshot string, bytes int64, reenter func() error) error {
	if err := c.isolating.Acquire(ctx, 1); err != nil {
		return err
	}
	defer c.isolating.Release(1)
	first := c.firstProcess()
	if first == nil {
		return sandbox.ErrNotRunning
	}
	// Whoever lets go of the old overlay last waits for the kernel to take it down, and that must not be the client.
	old, err := os.Open(fmt.Sprintf("/proc/%d/root", first.ID()))
	if err != nil {
		return err
	}
	defer func() { go old.Close() }()
	return c.root.Rebase(snapshot, bytes, func(overlay *os.File) error {
		if err := pivot(first, overlay); err != nil {
			return err
		}
		return reenter()
	})
}

// pivot makes an overlay the root of a container. The mounts that the runtime has made move there, and so stay as they are.
func pivot(first *process.Process, overlay *os.File) error {
	mountPoints, err := mountsOnRoot(first.ID())
	if err != nil {
		return err
	}
	root := int(overlay.Fd())
	return onSpareThread(func() error {
		// That the process still lives here shows that its id above was not yet another's.
		if err := first.Join(unix.CLONE_NEWNS); err != nil {
			return err
		}
		// Paths still start in the old root, which now lies beneath the new one.
		if err := attach(overlay, "/"); err != nil {
			return err
		}
		for _, mountPoint := range mountPoints {
			if err := moveMount(mountPoint, root); err != nil {
				return fmt.Errorf("move the mount at %s: %w", mountPoint, err)
			}
		}
		if err := unix.Fchdir(root); err != nil {
			return err
		}
		if err := unix.PivotRoot(".", "."); err != nil {
			return os.NewSyscallError("pivot_root", err)
		}
		return os.NewSyscallError("unmount the old root", unix.Unmount(".", unix.MNT_DETACH))
	})
}

// mountsOnRoot returns the mount points that lie in a process's root file system.
func mountsOnRoot(pid int) (mountPoints []string, _ error) {
	table, err := os.Open(fmt.Sprintf("/proc/%d/mountinfo", pid))
	if err != nil {
		return nil, err
	}
	defer table.Close()
	mounts, err := mountinfo.GetMountsFromReader(table, nil)
	isRoot := map[int]bool{}
	for _, mount := range mounts {
		isRoot[mount.ID] = mount.Mountpoint == "/"
	}
	for _, mount := range mounts {
		if isRoot[mount.Parent] && !isRoot[mount.ID] {
			mountPoints = append(mountPoints, mount.Mountpoint)
		}
	}
	return mountPoints, err
}

// moveMount moves a mount to the same path in a hostile root, and follows no link there.
func moveMount(mountPoint string, root int) error {
	var mounted unix.Stat_t
	if err := unix.Stat(mountPoint, &mounted); err != nil {
		return err
	}
	target, names := root, strings.Split(strings.TrimPrefix(mountPoint, "/"), "/")
	for i, name := range names {
		var err error
		if target, err = openPlace(target, name, i < len(names)-1 || mounted.Mode&unix.S_IFMT == unix.S_IFDIR); err != nil {
			return err
		}
		defer unix.Close(target)
	}
	return unix.MoveMount(unix.AT_FDCWD, mountPoint, target, "", unix.MOVE_MOUNT_T_EMPTY_PATH)
}

// openPlace opens a folder or a file on the way to a mount, and first makes it if need be. A snapshot may have anything there, or
// nothing: a runner without a network has no mount at /etc/resolv.conf, and a fork can rename /etc with its mounts.
func openPlace(dir int, name string, folder bool) (fd int, err error) {
	var found unix.Stat_t
	_ = unix.Fstatat(dir, name, &found, unix.AT_SYMLINK_NOFOLLOW) // what is missing is of no kind
	switch kind := found.Mode & unix.S_IFMT; {
	case folder && kind != unix.S_IFDIR:
		_ = unix.Unlinkat(dir, name, 0) // the next call fails if something stays
		if err = unix.Mkdirat(dir, name, 0o700); err == nil {
			err = unix.Fchmodat(dir, name, 0o755, 0) // whatever the driver's umask
		}
	case !folder && kind != unix.S_IFREG:
		_ = unix.Unlinkat(dir, name, 0)
		err = unix.Mknodat(dir, name, unix.S_IFREG|0o644, 0)
	}
	if err != nil {
		return -1, err
	}
	return unix.Openat(dir, name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
}
