package layer

import (
	"errors"
	"fmt"
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

// noFolder stands for a descriptor where the image has no such folder, or that is hidden.
const noFolder = -1

// folder is one folder of the overlay, as descriptors of those that show in it.
type folder struct {
	layers []int // the top one first
	image  int
	opaque bool
	depth  int
}

func (f *folder) close() {
	for _, dir := range append(f.layers, f.image) {
		_ = unix.Close(dir) // fails for noFolder
	}
}

// open looks a subfolder up as the overlay does. Close the result also after an error.
func (f *folder) open(name string) (sub folder, err error) {
	sub = folder{image: noFolder, depth: f.depth + 1}
	for _, layer := range f.layers {
		switch dir, err := unix.Openat(layer, name, readFlags|unix.O_DIRECTORY, 0); {
		case errors.Is(err, unix.ENOENT):
		case errors.Is(err, unix.ENOTDIR): // a deletion or a file, which hides all below it
			sub.opaque = true
			return sub, nil
		case err != nil:
			return sub, err
		default:
			sub.layers = append(sub.layers, dir)
			if sub.opaque, err = isOpaque(dir); sub.opaque || err != nil {
				return sub, err
			}
		}
	}
	if f.image != noFolder {
		sub.image, err = unix.Openat(f.image, name, readFlags|unix.O_DIRECTORY, 0)
	}
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) {
		err = nil
	}
	return sub, err
}

// openPath is open for a relative path.
func (f *folder) openPath(names string) (folder, error) {
	name, rest, more := strings.Cut(names, "/")
	if !isName(name) {
		return folder{image: noFolder}, unix.EINVAL
	}
	sub, err := f.open(name)
	if !more || err != nil {
		return sub, err
	}
	defer sub.close()
	return sub.openPath(rest)
}

// belowTop returns the folder without its top layer. Do not close the result.
func (f *folder) belowTop() folder { return folder{layers: f.layers[1:], image: f.image} }

// followRename replaces what lies below a folder that was renamed. The kernel moves no files then, and only notes in the top layer
// where the others have them: a name in the same parent, or a path from the root. A snapshot keeps no such note, so the folder
// becomes an opaque one that has all its files itself, even the image's.
func (f *folder) followRename(parent, root folder) error {
	origin, err := overlayMark(f.layers[0], redirectAttribute)
	if origin == "" || err != nil {
		return err
	}
	if path.IsAbs(origin) {
		parent = root
	}
	below := parent.belowTop()
	found, err := below.openPath(strings.TrimPrefix(origin, "/"))
	if err != nil {
		found.close()
		return fmt.Errorf("find a folder that was renamed from %q: %w", origin, err)
	}
	replaced := f.belowTop()
	replaced.close()
	f.layers, f.image, f.opaque = append(f.layers[:1], found.layers...), noFolder, true
	if found.image != noFolder {
		f.layers = append(f.layers, found.image)
	}
	return nil
}

// anyHas says whether any of the folders has something of that name.
func anyHas(name string, dirs ...int) (bool, error) {
	for _, dir := range dirs {
		if dir == noFolder {
			continue
		}
		if err := unix.Fstatat(dir, name, new(unix.Stat_t), unix.AT_SYMLINK_NOFOLLOW); !errors.Is(err, unix.ENOENT) {
			return err == nil, err
		}
	}
	return false, nil
}
