package journal

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"syscall"
	"time"

	bolt "go.etcd.io/bbolt"
	"golang.org/x/sys/unix"
)

const (
	pageSize = 4096
	// With less than reserve free on the disk, claims are refused. That leaves room for endings, which cannot be.
	reserve = 1 << 20
)

// file is the journal's file, open or not.
type file struct {
	path string
	db   *bolt.DB
}

// open opens the file and reads all of it.
func (f *file) open() (contents Contents, err error) {
	if err := f.checkMetaPages(); err != nil {
		return contents, err
	}
	err = catchDamage(func() error {
		if f.db, err = openBolt(f.path); err != nil {
			return err
		}
		return f.db.View(func(tx *bolt.Tx) error {
			contents, err = readContents(tx)
			return err
		})
	})
	if err != nil {
		f.close()
		return Contents{}, err
	}
	return contents, nil
}

// replace builds a new file under another name, so that a full disk or a crash leaves no half of one.
func (f *file) replace(changes map[key]Change) (err error) {
	draft := f.path + ".new"
	_ = os.Remove(draft)
	if f.db, err = openBolt(draft); err != nil {
		return err
	}
	if err = f.db.Update(initialize); err == nil {
		err = f.write(changes)
	}
	if err == nil {
		err = os.Rename(draft, f.path)
	}
	if err != nil {
		f.close()
	}
	return err
}

func openBolt(path string) (*bolt.DB, error) {
	return bolt.Open(path, 0o600, &bolt.Options{Timeout: time.Second, PageSize: pageSize})
}

// checkMetaPages verifies both of bbolt's meta pages. With one broken, bbolt silently falls back to the commit before the
// last, in which a claimed runner may still be idle.
func (f *file) checkMetaPages() error {
	const start, length = 16, 56 // of the summed fields in a meta page; their sum follows
	handle, err := os.Open(f.path)
	if err != nil {
		return err
	}
	defer func() { _ = handle.Close() }()
	for page := range int64(2) {
		var head [length + 8]byte
		if _, err := handle.ReadAt(head[:], page*pageSize+start); err != nil {
			return fmt.Errorf("%w: read meta page %d: %w", errDamaged, page, err)
		}
		sum := fnv.New64a()
		_, _ = sum.Write(head[:length])
		if sum.Sum64() != binary.NativeEndian.Uint64(head[length:]) {
			return fmt.Errorf("%w: meta page %d has a wrong checksum", errDamaged, page)
		}
	}
	return nil
}

func (f *file) commit(changes map[key]Change) error {
	if len(changes) == 0 {
		return nil
	}
	if err := f.checkMetaPages(); errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w: its file was removed", errDamaged)
	} else if err != nil {
		return err
	}
	return f.write(changes)
}

func (f *file) write(changes map[key]Change) error {
	return catchDamage(func() error {
		return f.db.Update(func(tx *bolt.Tx) error {
			for _, change := range changes {
				if err := change.apply(tx); err != nil {
					return err
				}
			}
			return nil
		})
	})
}

// checkRoom fails if the disk is nearly full. Writes alone would show that only now and then, since bbolt reuses its
// free pages.
func (f *file) checkRoom() error {
	var disk unix.Statfs_t
	dir := filepath.Dir(f.path)
	if err := unix.Statfs(dir, &disk); err != nil {
		return &fs.PathError{Op: "statfs", Path: dir, Err: err}
	}
	if disk.Blocks > 0 && disk.Bfree*uint64(disk.Bsize) < reserve {
		return &fs.PathError{Op: "write", Path: f.path, Err: unix.ENOSPC}
	}
	return nil
}

// setAside keeps a damaged file for whoever wants to look at it.
func (f *file) setAside() error {
	if db := f.db; db != nil {
		f.db = nil
		go func() { _ = catchDamage(db.Close) }() // after a panic, bbolt may hold its own lock for ever
	}
	if err := os.Rename(f.path, f.path+".damaged"); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (f *file) close() {
	if f.db != nil {
		_ = catchDamage(f.db.Close) // every commit was synced
		f.db = nil
	}
}

// catchDamage runs a call to bbolt, which panics on a broken page and faults on a file that was cut short. It returns
// errDamaged for both, and for any error that does not come from a system call.
func catchDamage(run func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: %v", errDamaged, cause)
		}
	}()
	err = run()
	if _, fromSystem := errors.AsType[syscall.Errno](err); err == nil || fromSystem {
		return err
	}
	return fmt.Errorf("%w: %w", errDamaged, err)
}
