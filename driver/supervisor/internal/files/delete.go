package files

import (
	"cmp"
	"errors"
	"io"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	wholeWorkDir = "./*"
	// maxDepth bounds descriptors and stack. A deeper directory is moved to the top of the tree, and removed from there.
	maxDepth = 32
	// deleteTimeout ends a race against a program that keeps making files.
	deleteTimeout = 20 * time.Second
)

var errRefilled = errors.New("not finished in " + deleteTimeout.String() + ": it is huge, or a program keeps adding to it")

func (s *System) delete(path string) error {
	if path == wholeWorkDir {
		return s.emptyWorkDir()
	}
	_, err := s.atPath(trimSlashes(path), true, walk{}, func(target place) error {
		if target.name == "." || target.name == ".." {
			return errors.New(`"/", "." and ".." cannot be removed`)
		}
		return newRemoval().remove(target, 0)
	})
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) {
		return nil
	}
	return err
}

func (s *System) emptyWorkDir() error {
	if s.workDir == "/" {
		return errors.New("the image sets no working directory, so this would remove the whole file system")
	}
	_, err := s.atPath("./", true, walk{}, func(workDir place) error {
		dir, err := workDir.openDir()
		if err != nil {
			return err
		}
		defer unix.Close(dir)
		return newRemoval().removeEntries(dir, 0, func(name string) bool { return !strings.HasPrefix(name, ".") })
	})
	return err
}

// removal removes trees, and never leaves them: it follows no link and no "..".
type removal struct {
	deadline time.Time
	top      int // the outermost directory of the present tree
}

func newRemoval() *removal { return &removal{deadline: time.Now().Add(deleteTimeout)} }

func (r *removal) remove(target place, depth int) error {
	err := unix.Unlinkat(target.dir, target.name, 0)
	if errors.Is(err, unix.EISDIR) {
		if depth >= maxDepth {
			err = unix.Renameat(target.dir, target.name, r.top, hiddenName())
		}
		// EXDEV: the overlay cannot move a directory of the image, so that is removed where it is.
		if errors.Is(err, unix.EISDIR) || errors.Is(err, unix.EXDEV) {
			err = r.removeDir(target, depth)
		}
	}
	if errors.Is(err, unix.ENOENT) {
		return nil
	}
	return err
}

func (r *removal) removeDir(target place, depth int) error {
	dir, err := target.openDir()
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	if depth == 0 {
		r.top = dir
	}
	for {
		if err := r.removeEntries(dir, depth+1, func(string) bool { return true }); err != nil {
			return err
		}
		if err := unix.Unlinkat(target.dir, target.name, unix.AT_REMOVEDIR); !errors.Is(err, unix.ENOTEMPTY) {
			return err
		}
		if _, err := unix.Seek(dir, 0, io.SeekStart); err != nil {
			return err
		}
	}
}

// removeEntries goes on after a failure, and returns the first.
func (r *removal) removeEntries(dir, depth int, chosen func(string) bool) (first error) {
	for {
		if time.Now().After(r.deadline) {
			return errRefilled
		}
		names, err := readNames(dir)
		if len(names) == 0 {
			return cmp.Or(first, err)
		}
		for _, name := range names {
			if chosen(name) {
				first = cmp.Or(first, r.remove(place{dir, name}, depth))
			}
		}
	}
}
