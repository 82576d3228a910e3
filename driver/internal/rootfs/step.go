package rootfs

import (
	"io/fs"
	"os"
	"path/filepath"

	"nereus/driver/internal/sandbox"
)

// An isolated step writes to a further disk of its slot, and so does its peer. So the kernel counts and bounds what each has
// written, and the runner's own disk shows nothing of it. Each such disk is kept like a slot's, under the slot's id and the role.

// ForStep returns the root of a step's sandbox in this runner. It touches nothing.
func (r *Root) ForStep(role sandbox.Role) *Root {
	return &Root{store: r.store, slot: role.ID(r.slot), id: role.ID(r.id), limit: r.limit, runner: r}
}

// MountStep is Mount for the root of a step. With fork, the runner's files lie between the image's and the step's, and must not
// change for as long as the mount exists.
func (r *Root) MountStep(fork bool) (*os.File, error) {
	// The runner's own overlay cannot be the lower layer, since overlays stack only two deep and the image's root is one.
	lower := []string{r.holder().root()}
	if fork {
		runners, err := r.runner.ownLayers()
		if err != nil {
			return nil, err
		}
		lower = append(runners, lower...)
	}
	overlay, err := r.store.ensureSlot(r.slot).mountLayer(r.id, r.limit, lower...)
	if lost := r.Err(); err == nil && lost != nil {
		_ = overlay.Close()
		return nil, lost
	}
	return overlay, err
}

func (r *Root) upper() string { return r.path(upperDir) }

// FileBytes adds up the sizes of the files that the sandbox has made or changed. None of its programs may be running.
func (r *Root) FileBytes() (bytes int64) {
	// The walk follows no link. It passes over what lies too deep for a path, which Usage still counts.
	_ = filepath.WalkDir(r.upper(), func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			if info, err := entry.Info(); err == nil {
				bytes += min(info.Size(), maxCapacity) // a sparse file may claim any size
			}
		}
		return nil
	})
	return bytes
}
