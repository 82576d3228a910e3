package files

import (
	"cmp"
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"nereus/driver/supervisor/internal/account"
)

// copiedLinkGroup, which is nogroup, marks a link that a client has sent. It may stem from a submission, so root must not
// follow it even if it lies among root's own files.
const copiedLinkGroup = 65534

var errSwapped = errors.New("a program has put something else in its place")

// give sets the owner and mode of an open file.
func give(fd int, owner account.Account, mode uint32) error {
	return errors.Join(unix.Fchown(fd, int(owner.UID), int(owner.GID)), unix.Fchmod(fd, mode))
}

// replaceWith moves a file here, in place of any file, link or empty directory.
func (p place) replaceWith(file place) error {
	err := unix.Renameat(file.dir, file.name, p.dir, p.name)
	if errors.Is(err, unix.EISDIR) && unix.Unlinkat(p.dir, p.name, unix.AT_REMOVEDIR) == nil {
		return unix.Renameat(file.dir, file.name, p.dir, p.name)
	}
	return err
}

// makeDir makes a directory, unless the name is taken. With the user's rights, it is the user's whoever the owner is.
func (p place) makeDir(owner account.Account, mode uint32) error {
	if err := unix.Mkdirat(p.dir, p.name, 0o700); errors.Is(err, unix.EEXIST) {
		return nil
	} else if err != nil {
		return err
	}
	dir, err := p.openDir()
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	// In a directory of the user's, a program may have moved one of root's here by now, to have it opened up.
	if names, err := readNames(dir); len(names) > 0 || err != nil {
		return cmp.Or(err, errSwapped)
	}
	if unix.Geteuid() != 0 {
		return unix.Fchmod(dir, mode)
	}
	return give(dir, owner, mode)
}

// ensureDir opens a directory, which it first makes in place of any other file. The image's own link, such as /lib,
// stays; the descriptor is then -1, as with an error.
func (p place) ensureDir(owner account.Account, mode uint32) (int, error) {
	if stat, err := p.stat(); err == nil && !isType(stat, unix.S_IFDIR) {
		if p.isTrustedLink() {
			return -1, nil
		}
		if err := unix.Unlinkat(p.dir, p.name, 0); err != nil {
			return -1, err
		}
	}
	if err := p.makeDir(owner, mode); err != nil {
		return -1, err
	}
	return p.openDir()
}

// makeLink makes a symbolic link.
func (p place) makeLink(target string, owner account.Account, date time.Time) error {
	return p.makeAside(func(aside place) error {
		if err := unix.Symlinkat(target, aside.dir, aside.name); err != nil {
			return err
		}
		spec, _ := unix.TimeToTimespec(date) // every date fits 64 bits
		if err := unix.UtimesNanoAt(aside.dir, aside.name, []unix.Timespec{spec, spec}, unix.AT_SYMLINK_NOFOLLOW); err != nil || unix.Geteuid() != 0 {
			return err
		}
		return unix.Fchownat(aside.dir, aside.name, int(owner.UID), copiedLinkGroup, unix.AT_SYMLINK_NOFOLLOW)
	})
}

// makeHardLink gives a file a further name.
func (p place) makeHardLink(file place) error {
	return p.makeAside(func(aside place) error { return unix.Linkat(file.dir, file.name, aside.dir, aside.name, 0) })
}

// makeAside has an entry made in a directory of its own, and then moves it here. A link can be changed only by its name,
// and there no program can put another file under that.
func (p place) makeAside(build func(aside place) error) error {
	private := place{p.dir, hiddenName()}
	if err := unix.Mkdirat(private.dir, private.name, 0o700); err != nil {
		return err
	}
	defer func() { _ = unix.Unlinkat(private.dir, private.name, unix.AT_REMOVEDIR) }()
	dir, err := private.openDir()
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	if unix.Geteuid() == 0 && !onlyRootWrites(dir) {
		return errSwapped
	}
	aside := place{dir, private.name}
	defer func() { _ = unix.Unlinkat(aside.dir, aside.name, 0) }() // also left by a rename onto the same file
	if err := build(aside); err != nil {
		return err
	}
	return p.replaceWith(aside)
}
