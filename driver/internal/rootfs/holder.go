package rootfs

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"nereus/driver/internal/oci"
	"nereus/shared/link"
)

const (
	recordFile   = "image.json"
	recordFormat = 1
	rootDir      = "root"
	digestFile   = "digest"
)

// errLayersRemoved is the cause that the runners of a lost holder end with.
var errLayersRemoved = errors.New("the container that held its image's files was removed from Docker")

// Image is what a sandbox needs to know of its image.
type Image struct {
	ID         string
	StopSignal string // empty for SIGTERM
	Defaults   oci.Defaults
}

type record struct {
	Format int
	Image  Image
}

// holder is a container that keeps an image's layers on the node. Docker deletes no layer while the container exists,
// and prunes no container while it runs. It is lost when the container is removed: that takes two small layers of its own
// away, without which / and /etc cannot be listed, and leaves the image's unprotected.
type holder struct {
	dir   string
	image Image
	lost  context.Context
	lose  context.CancelFunc
	// digest is nil until a runner has needed it.
	digest atomic.Pointer[link.Digest]

	lastUsed time.Time // guarded by Store.mu
}

func newHolder(dir string, image Image) *holder {
	h := &holder{dir: dir, image: image, lastUsed: time.Now()}
	h.lost, h.lose = context.WithCancel(context.Background())
	return h
}

func loadHolder(dir string) (*holder, error) {
	content, err := os.ReadFile(filepath.Join(dir, recordFile))
	if err != nil {
		return nil, err
	}
	var stored record
	if err := json.Unmarshal(content, &stored); err != nil {
		return nil, err
	}
	if stored.Format != recordFormat {
		return nil, fmt.Errorf("format %d is unknown", stored.Format)
	}
	return newHolder(dir, stored.Image), nil
}

// save needs no sync and no rename. No slot uses the holder yet, so one whose record is torn is just made anew.
func (h *holder) save() error {
	content, err := json.Marshal(record{recordFormat, h.image})
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(h.dir, recordFile), content, 0o600)
}

func (h *holder) containerID() string { return filepath.Base(h.dir) }

func (h *holder) root() string { return filepath.Join(h.dir, rootDir) }

// usable says whether a new overlay can lie on it. After a reboot its root is no longer mounted.
func (h *holder) usable() bool { return isMountPoint(h.root()) && h.check() == nil }

// check notices the holder's removal without Docker's word: the kernel refuses to list a folder that has a deleted layer.
func (h *holder) check() error {
	root, err := os.Open(h.root())
	if err == nil {
		_, err = root.Readdirnames(1)
		_ = root.Close()
	}
	if errors.Is(err, fs.ErrNotExist) {
		h.lose()
	}
	if h.lost.Err() != nil {
		return errLayersRemoved
	}
	return nil
}

// mountRoot makes the root of the holder's process appear in the holder's folder.
func (h *holder) mountRoot(pid int) error {
	if isMountPoint(h.root()) {
		return nil
	}
	source, err := findRoot(pid)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(h.root(), 0o700); err != nil {
		return err
	}
	return os.NewSyscallError("mount the image's files", unix.Mount(source, h.root(), "", unix.MS_BIND, ""))
}

// removeHolderDir removes a holder's folder. Overlays that lie on its root are not affected.
func removeHolderDir(dir string) error {
	if err := removeMountPoint(filepath.Join(dir, rootDir)); err != nil {
		return err // going on would delete Docker's files
	}
	return os.RemoveAll(dir)
}
