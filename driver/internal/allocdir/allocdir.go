// Package allocdir opens paths under an allocation's folder.
//
// The driver is root, and the allocation's tasks can write there. Any of them may have put a symbolic link to a file of
// the host, or a device, in the place of what the driver expects.
package allocdir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Dir is the host path of an allocation's folder. Its methods take host paths too.
type Dir string

// Logs returns the folder that holds the FIFOs and files of Nomad's log collector.
func (d Dir) Logs() string { return filepath.Join(string(d), "alloc", "logs") }

// Contains says whether a path is written as one inside the folder. It reads no link.
func (d Dir) Contains(path string) bool {
	name, err := filepath.Rel(string(d), path)
	return err == nil && filepath.IsLocal(name)
}

// Resolve returns the path that links lead to, and fails if they leave the folder. A path that does not exist yet is
// resolved as far as it does.
func (d Dir) Resolve(path string) (resolved string, err error) {
	err = d.inRoot(path, func(root *os.Root, name string) error {
		if _, err := root.Stat(name); errors.Is(err, fs.ErrNotExist) && name != "." {
			parent, err := d.Resolve(filepath.Dir(path))
			resolved = filepath.Join(parent, filepath.Base(path))
			return err
		} else if err != nil {
			return err
		}
		// The operator's own links may lead to the folder, so both ends are resolved.
		base, baseErr := filepath.EvalSymlinks(string(d))
		target, targetErr := filepath.EvalSymlinks(path)
		name, err := filepath.Rel(base, target)
		resolved = filepath.Join(string(d), name)
		return errors.Join(baseErr, targetErr, err)
	})
	return resolved, err
}

// OpenFIFO opens a FIFO, and refuses anything else, even a link to one.
func (d Dir) OpenFIFO(path string, flag int) (*os.File, error) {
	return d.open(path, flag, fs.ModeNamedPipe, "FIFO")
}

// OpenFile opens a regular file, and refuses anything else, even a link to one. With os.O_CREATE, a missing file is
// made for root alone.
func (d Dir) OpenFile(path string, flag int) (*os.File, error) {
	if flag&os.O_CREATE != 0 {
		err := d.inRoot(path, func(root *os.Root, name string) error { return create(root, name, "", 0o600) })
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return nil, err
		}
	}
	return d.open(path, flag&^os.O_CREATE, 0, "regular file")
}

// OpenInput opens a regular file that the job supplies, for reading. Links that stay inside the folder may lead to it.
func (d Dir) OpenInput(path string) (*os.File, error) {
	resolved, err := d.Resolve(path)
	if err != nil {
		return nil, err
	}
	return d.OpenFile(resolved, os.O_RDONLY)
}

// Replace puts a file that everyone may read in the place of whatever is at the path.
func (d Dir) Replace(path, content string) error {
	return d.inRoot(path, func(root *os.Root, name string) error {
		if err := root.RemoveAll(name); err != nil {
			return err
		}
		return create(root, name, content, 0o644)
	})
}

// create makes a new file with exactly that mode, whatever the agent's umask.
func create(root *os.Root, name, content string, mode fs.FileMode) error {
	file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = file.WriteString(content)
	return errors.Join(err, file.Chmod(mode), file.Close())
}

// open checks the file's type before it really opens it, because merely opening a device can have an effect. The
// descriptor of the check pins the file, so nothing can be swapped in between.
func (d Dir) open(path string, flag int, want fs.FileMode, wantName string) (file *os.File, err error) {
	err = d.inRoot(path, func(root *os.Root, name string) error {
		pinned, err := root.OpenFile(name, unix.O_PATH|unix.O_NOFOLLOW, 0)
		if err != nil {
			return err
		}
		defer pinned.Close()
		info, err := pinned.Stat()
		if err != nil {
			return err
		}
		if info.Mode().Type() != want {
			return fmt.Errorf("%s is not a %s", path, wantName)
		}
		file, err = os.OpenFile(fmt.Sprint("/proc/self/fd/", pinned.Fd()), flag, 0)
		return err
	})
	return file, err
}

func (d Dir) inRoot(path string, do func(root *os.Root, name string) error) error {
	name, err := filepath.Rel(string(d), path)
	if err != nil {
		return err
	}
	root, err := os.OpenRoot(string(d))
	if err != nil {
		return err
	}
	defer root.Close()
	return do(root, name)
}
