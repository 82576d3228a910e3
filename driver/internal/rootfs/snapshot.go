package rootfs

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"nereus/driver/internal/disk"
	"nereus/driver/internal/layer"
	"nereus/shared/link"
)

// A fork's overlay has an unpacked snapshot between the image and its writable layer. A file beside that layer says so.
const (
	baseFile   = "snapshot.json"
	baseFormat = 1
	// beginningFile is the name of that file until the runner is in the new overlay.
	beginningFile = baseFile + ".new"
	// idleDir takes the folders of the overlay in which the runner has waited for its claim.
	idleDir = "idle"
)

// base is the snapshot below a runner's writable layer. Dir is empty if it has none.
type base struct {
	Format int
	Dir    string
	// Counted is the part of the runner's disk limit that it takes.
	Counted int64
}

func (r *Root) path(name string) string { return r.store.path(slotsDir, r.slot, diskDir, r.id, name) }

// base reads the file only once.
func (r *Root) base() (found base, _ error) {
	if known := r.knownBase.Load(); known != nil {
		return *known, nil
	}
	text, err := os.ReadFile(r.path(baseFile))
	if err == nil {
		if err = json.Unmarshal(text, &found); err == nil && found.Format != baseFormat {
			err = fmt.Errorf("%s has the unknown format %d", baseFile, found.Format)
		}
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return base{}, err
	}
	r.knownBase.CompareAndSwap(nil, &found)
	return *r.knownBase.Load(), nil
}

// HasSnapshot says whether Rebase is done.
func (r *Root) HasSnapshot() bool {
	found, _ := r.base() // what cannot be read is not known to be done
	return found.Dir != ""
}

// ownLayers returns all that lies above the image, the top first.
func (r *Root) ownLayers() ([]string, error) {
	found, err := r.base()
	if found.Dir == "" {
		return []string{r.upper()}, err
	}
	return []string{r.upper(), found.Dir}, err
}

// Pack is layer.Pack for all that the sandbox has beyond its image. None of its processes may run meanwhile.
func (r *Root) Pack(ctx context.Context, w io.Writer, limit int64) (bytes int64, err error) {
	layers, err := r.ownLayers()
	if err == nil {
		bytes, err = layer.Pack(ctx, w, layer.Stack{Layers: layers, Image: r.holder().root()}, limit)
	}
	return bytes, cmp.Or(r.Err(), r.Damage(), err)
}

// Rebase gives a sandbox that has written nothing a new root, with an empty writable layer above an unpacked snapshot of that many
// bytes. enter gets the overlay, and moves the sandbox into it. After a failure, also an earlier driver's, the sandbox is unfit
// for use and each further call fails.
func (r *Root) Rebase(snapshot string, bytes int64, enter func(overlay *os.File) error) error {
	next := base{Format: baseFormat, Dir: snapshot, Counted: min(bytes, r.limit)}
	err := r.withDisk(func(*slotDisk) error { return r.replaceLayer(next) })
	if err != nil {
		return err
	}
	overlay, err := mountOverlay([]string{snapshot, r.holder().root()}, r.upper(), r.path(workDir))
	if err != nil {
		return err
	}
	defer overlay.Close()
	if err := cmp.Or(r.Err(), enter(overlay)); err != nil {
		return err
	}
	return r.withDisk(func(d *slotDisk) error {
		if err := os.Rename(r.path(beginningFile), r.path(baseFile)); err != nil {
			return err
		}
		r.knownBase.Store(&next)
		return d.setCeiling(min(cmp.Or(d.ceiling.Load(), disk.Ceiling(r.limit)), disk.Ceiling(r.limit)-next.Counted))
	})
}

// replaceLayer makes a new upper folder. The old one has copies of the image's folders, which would hide the snapshot's.
func (r *Root) replaceLayer(next base) error {
	idle := r.path(idleDir)
	if err := os.Mkdir(idle, 0o700); errors.Is(err, fs.ErrExist) {
		return errors.New("an earlier attempt was cut short")
	} else if err != nil {
		return err
	}
	text, err := json.Marshal(next)
	for _, name := range []string{upperDir, workDir} {
		err = errors.Join(err, os.Rename(r.path(name), filepath.Join(idle, name)), os.Mkdir(r.path(name), 0o700))
	}
	return errors.Join(err, layer.MatchRoot(r.upper(), next.Dir), os.WriteFile(r.path(beginningFile), text, 0o600))
}

// ImageDigest returns the engine.Image.Digest of a root that was mounted. It asks Docker once for each holder.
func (r *Root) ImageDigest(ctx context.Context) (link.Digest, error) {
	h := r.holder()
	if known := h.digest.Load(); known != nil {
		return *known, nil
	}
	path := filepath.Join(h.dir, digestFile)
	text, _ := os.ReadFile(path) // one that is missing or torn is not valid
	digest := link.Digest(text)
	if !digest.Valid() {
		image, err := r.store.config.Engine.Image(ctx, h.image.ID)
		if err != nil {
			return "", err
		}
		digest = link.DigestOf(image.Digest[:])
		_ = os.WriteFile(path, []byte(digest), 0o600) // or else the next driver asks again
	}
	h.digest.Store(&digest)
	return digest, nil
}
