package rootfs

import (
	"context"
	"errors"
	"os"
	"path"
	"path/filepath"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"nereus/driver/internal/disk"
	"nereus/driver/internal/engine"
)

var errNoDisk = errors.New("the sandbox has no disk")

// Root is the root file system of one sandbox, and its disk.Quota. It is safe for concurrent use.
type Root struct {
	store    *Store
	slot, id string
	limit    int64
	runner   *Root // set in the root of an isolated step
	// knownBase is nil until it is first needed.
	knownBase atomic.Pointer[base]

	// mu keeps a late look at the quota from reaching the slot's next sandbox.
	mu      sync.Mutex
	removed bool
}

// Root returns a sandbox's root, which an earlier driver may have mounted. It touches nothing. A limit of 0 is none.
func (s *Store) Root(slot, sandboxID string, diskLimit int64) *Root {
	return &Root{store: s, slot: slot, id: sandboxID, limit: diskLimit}
}

// Mount returns the image's files under an empty writable layer, as a mount that is attached nowhere. Close the file once
// the mount is attached. The node must have the image. engine.Retryable and engine.NodeFault classify the error.
func (r *Root) Mount(ctx context.Context, imageID string) (*os.File, Image, error) {
	user := r.store.ensureSlot(r.slot)
	h, err := r.store.hold(ctx, user, imageID)
	if err != nil {
		return nil, Image{}, err
	}
	overlay, err := user.mountLayer(r.id, r.limit, h.root())
	if err != nil {
		return nil, Image{}, engine.MarkNodeFault(err)
	}
	// A holder that was lost meanwhile may have left an empty folder as the lower layer.
	if err := h.check(); err != nil {
		_ = overlay.Close()
		return nil, Image{}, engine.MarkRetryable(err)
	}
	return overlay, h.image, nil
}

// Remove deletes what the sandbox has written. Call it once its processes are gone. It is safe to repeat.
func (r *Root) Remove() error {
	r.mu.Lock()
	r.removed = true
	r.mu.Unlock()
	if user := r.store.findSlot(r.slot); user != nil {
		return user.removeLayer(r.id)
	}
	return nil
}

// FilesDir names a folder on the slot's disk, for files that are mounted into the sandbox. Remove deletes it.
func (r *Root) FilesDir() string { return r.store.path(slotsDir, r.slot, diskDir, r.id, "files") }

// Lost is closed when the image's files begin to vanish from a root that was mounted. The sandbox must then be killed.
func (r *Root) Lost() <-chan struct{} { return r.holder().lost.Done() }

// Err returns why a root that was mounted is no longer whole, if it is not. It looks at the files, and not at Docker.
func (r *Root) Err() error { return r.holder().check() }

// holder returns the slot's holder. If an earlier driver has already removed its folder, the result is a lost one.
func (r *Root) holder() *holder {
	if r.runner != nil {
		return r.runner.holder()
	}
	r.store.mu.Lock()
	defer r.store.mu.Unlock()
	if user := r.store.slots[r.slot]; user != nil && user.holder != nil {
		return user.holder
	}
	gone := newHolder(r.store.path(imagesDir, "gone"), Image{})
	gone.lose()
	return gone
}

func (r *Root) withDisk(use func(*slotDisk) error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if user := r.store.findSlot(r.slot); user != nil && !r.removed {
		if d := user.disk.Load(); d != nil {
			return use(d)
		}
	}
	return errNoDisk
}

// withQuota is withDisk for what counts a fork's snapshot as if that lay on the disk.
func (r *Root) withQuota(use func(d *slotDisk, snapshot int64) error) error {
	return r.withDisk(func(d *slotDisk) error {
		found, err := r.base()
		if err != nil {
			return err
		}
		return use(d, found.Counted)
	})
}

// Usage is for disk.Quota.
func (r *Root) Usage() (usage disk.Usage, err error) {
	err = r.withQuota(func(d *slotDisk, snapshot int64) (err error) {
		usage, err = d.usage()
		usage.Bytes += snapshot
		return err
	})
	return usage, err
}

// SetCeiling is for disk.Quota.
func (r *Root) SetCeiling(bytes int64) error {
	if err := r.withQuota(func(d *slotDisk, snapshot int64) error { return d.setCeiling(bytes - snapshot) }); !errors.Is(err, errNoDisk) {
		return err
	}
	return nil
}

// Damage is for disk.Quota.
func (r *Root) Damage() (damage error) {
	_ = r.withDisk(func(d *slotDisk) error { damage = d.counters.damage(); return nil })
	return damage
}

// Stored is for disk.Quota.
func (r *Root) Stored() (bytes int64) {
	_ = r.withQuota(func(d *slotDisk, snapshot int64) error { bytes = d.stored() + snapshot; return nil })
	return bytes
}

// NodeRoom is for disk.Quota.
func (r *Root) NodeRoom() (int64, error) { return disk.NodeRoom(r.store.config.Dir) }

// SizeOf is for disk.Quota. The layer is hostile, so a path that leads through a link counts as nothing.
func (r *Root) SizeOf(name string) int64 {
	if !path.IsAbs(name) {
		name = path.Join("/", r.holder().image.Defaults.WorkDir, name)
	}
	var file unix.Stat_t
	_ = r.withDisk(func(d *slotDisk) error {
		upper, err := os.Open(filepath.Join(d.root(), r.id, upperDir))
		if err != nil {
			return err
		}
		defer upper.Close()
		how := unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_SYMLINKS}
		fd, err := unix.Openat2(int(upper.Fd()), name, &how)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		return unix.Fstat(fd, &file)
	})
	return file.Blocks * sectorSize
}
