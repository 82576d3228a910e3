package rootfs

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"nereus/driver/internal/disk"
)

const (
	upperDir = "upper"
	workDir  = "work"

	// A larger layer than this is not deleted file by file: its disk is thrown away, which takes about as long.
	maxClearedEntries = 300
	maxClearedBytes   = 64 << 20
	// A cleared disk that has more than this is thrown away too. Something still holds its files, or the node's file
	// system cannot take space back.
	maxLeftBytes, maxLeftFiles = 128 << 10, 32
	maxLeftStored              = 8 << 20
)

var errTooLarge = errors.New("too large to clear")

// mountLayer gives a sandbox an empty writable layer above the lower ones, of which the first is on top, and returns the overlay.
func (s *slot) mountLayer(id string, limit int64, lower ...string) (*os.File, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.clear(); err != nil {
		return nil, err
	}
	d := s.disk.Load()
	if d == nil {
		var err error
		if d, err = makeDisk(s.dir, limit); err != nil {
			return nil, errors.Join(fmt.Errorf("make the slot's disk: %w", err), s.discardDisk())
		}
		s.disk.Store(d)
	}
	layer := filepath.Join(d.root(), id)
	upper, work := filepath.Join(layer, upperDir), filepath.Join(layer, workDir)
	// The mode of upper is that of the runner's "/", whatever the driver's umask.
	err := errors.Join(d.setCeiling(disk.Ceiling(limit)), os.Mkdir(layer, 0o700), os.Mkdir(work, 0o700), os.Mkdir(upper, 0o700),
		os.Chmod(upper, 0o755))
	if err != nil {
		return nil, errors.Join(err, s.discardDisk())
	}
	return mountOverlay(lower, upper, work)
}

// removeLayer clears the disk, unless another sandbox than this one has its layer there.
func (s *slot) removeLayer(id string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if d := s.disk.Load(); d != nil {
		if _, err := os.Lstat(filepath.Join(d.root(), id)); errors.Is(err, os.ErrNotExist) {
			return nil
		}
	}
	return s.clear()
}

// clear leaves the slot with an empty disk, or with none. It needs mu.
func (s *slot) clear() error {
	if d := s.disk.Load(); d != nil && d.deleteAll() == nil {
		return nil
	}
	return s.discardDisk()
}

// discardDisk needs mu. The kernel frees the loop device and the file's space when the last overlay on the disk is gone.
func (s *slot) discardDisk() error {
	if d := s.disk.Swap(nil); d != nil {
		d.counters.close()
	}
	if err := removeMountPoint(filepath.Join(s.dir, diskDir)); err != nil {
		return err
	}
	return os.RemoveAll(filepath.Join(s.dir, diskFile))
}

// closeDisk frees what this process holds of the disk, which stays as it is.
func (s *slot) closeDisk() {
	if d := s.disk.Load(); d != nil {
		d.counters.close()
	}
}

// remove removes all that the slot has on the node.
func (s *slot) remove() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.discardDisk(); err != nil {
		return err
	}
	return os.RemoveAll(s.dir)
}

// deleteAll deletes a small layer, and fails unless the disk is then as good as new.
func (d *slotDisk) deleteAll() error {
	if before, err := d.usage(); err != nil || before.Bytes > maxClearedBytes || before.MaxFiles-before.FreeFiles > maxClearedEntries {
		return errors.Join(errTooLarge, err)
	}
	budget := maxClearedEntries // links need no file of their own, so the count above does not bound the entries
	if err := emptyDir(unix.AT_FDCWD, d.root(), &budget); err != nil {
		return err
	}
	left, err := d.usage()
	if left.Bytes > maxLeftBytes || left.MaxFiles-left.FreeFiles > maxLeftFiles || d.stored() > maxLeftStored {
		return errTooLarge
	}
	return errors.Join(err, d.counters.damage())
}

// emptyDir deletes the content of a hostile folder, at the cost of one from the budget for each entry. It follows no link.
func emptyDir(parent int, name string, budget *int) error {
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	dir := os.NewFile(uintptr(fd), name)
	defer dir.Close()
	entries, err := dir.Readdirnames(*budget + 1)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if *budget -= len(entries); *budget < 0 {
		return errTooLarge
	}
	for _, entry := range entries {
		err := unix.Unlinkat(fd, entry, 0)
		if errors.Is(err, unix.EISDIR) {
			if err = emptyDir(fd, entry, budget); err == nil {
				err = unix.Unlinkat(fd, entry, unix.AT_REMOVEDIR)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}
