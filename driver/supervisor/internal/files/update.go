package files

import (
	"errors"
	"fmt"
	"hash/maphash"
	"math/rand/v2"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"nereus/driver/supervisor/internal/account"
	"nereus/shared/wire"
)

const (
	fileMode    = 0o744
	dirMode     = 0o777 | unix.S_ISVTX
	maxFailures = 10
)

// Update makes the changes that arrive on the connection, and answers.
func (s *System) Update(conn *wire.Conn) error {
	u := update{system: s}
	defer u.abandon()
	for {
		frame, err := conn.Receive()
		if err != nil {
			return err
		}
		if frame.Kind == wire.KindData {
			u.write(frame.Payload)
			continue
		}
		if frame.Kind != wire.KindDelete && frame.Kind != wire.KindCopy && frame.Kind != wire.KindDone {
			return wire.Failf(wire.Invalid, "a frame of kind %d has no place in an update", frame.Kind)
		}
		u.commit()
		if frame.Kind == wire.KindDone {
			return conn.Send(u.result)
		}
		if err := u.begin(frame); err != nil {
			return wire.Failf(wire.Invalid, "%v", err)
		}
	}
}

type update struct {
	system *System
	result wire.Updated
	draft  *draft // nil while there is no file to write to
}

// draft is a file that is written under a hidden name, and takes its true one when it is whole.
type draft struct {
	path    string
	rights  account.Account
	target  place
	hidden  string
	fd      int
	size    int64
	content maphash.Hash
}

func (u *update) note(verb, path string, err error) {
	if err == nil {
		return
	}
	if u.result.Failed++; len(u.result.Failures) < maxFailures {
		u.result.Failures = append(u.result.Failures, fmt.Sprintf("%s %.300s: %v", verb, path, err))
	}
}

func (u *update) begin(frame wire.Frame) error {
	if frame.Kind == wire.KindDelete {
		change, err := wire.Decode[wire.Delete](frame)
		if err == nil {
			u.note("delete", change.Path, u.system.delete(change.Path))
		}
		return err
	}
	change, err := wire.Decode[wire.Copy](frame)
	if err != nil {
		return err
	}
	if strings.HasSuffix(change.Path, "/") {
		err = u.system.makeDir(change.Path)
	} else {
		u.draft, err = u.system.newDraft(change.Path)
	}
	u.note("copy", change.Path, err)
	return nil
}

func (u *update) write(content []byte) {
	if u.draft == nil {
		return
	}
	u.draft.size += int64(len(content))
	_, _ = u.draft.content.Write(content) // it never fails
	err := u.system.asRoot(func() error {
		for len(content) > 0 {
			n, err := unix.Write(u.draft.fd, content)
			if err != nil {
				return err
			}
			content = content[n:]
		}
		return nil
	})
	if err != nil {
		u.note("copy", u.draft.path, err)
		u.abandon()
	}
}

func (u *update) commit() {
	d := u.draft
	if d == nil {
		return
	}
	date := u.system.dateOf(d)
	err := u.system.asRoot(func() error { return setDate(d.fd, date) })
	if err == nil {
		err = u.system.as(d.rights, d.rename)
	}
	if err != nil {
		u.note("copy", d.path, err)
		u.abandon()
		return
	}
	u.note("copy", d.path, u.system.asRoot(func() error {
		return errors.Join(seal(d.fd, fileMode), unix.Close(d.fd), unix.Close(d.target.dir))
	}))
	u.draft = nil
}

func (u *update) abandon() {
	if d := u.draft; d != nil {
		_ = u.system.as(d.rights, func() error {
			return errors.Join(unix.Unlinkat(d.target.dir, d.hidden, 0), unix.Close(d.fd), unix.Close(d.target.dir))
		})
		u.draft = nil
	}
}

func (s *System) newDraft(path string) (*draft, error) {
	d := &draft{path: path, hidden: hiddenName()}
	d.content.SetSeed(s.python.seed)
	var err error
	d.rights, err = s.at(path, true, walk{makeParents: true}, func(target place) (err error) {
		if d.target.dir, err = unix.FcntlInt(uintptr(target.dir), unix.F_DUPFD_CLOEXEC, 0); err != nil {
			return err
		}
		d.target.name = target.name
		if d.fd, err = (place{target.dir, d.hidden}).open(unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, fileMode); err != nil {
			_ = unix.Close(d.target.dir)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return d, nil
}

// dateOf returns the present time. For a Python source it may first wait for up to a second.
func (s *System) dateOf(d *draft) time.Time {
	if !isPythonSource(d.target.name) {
		return now()
	}
	source := pythonSource{path: s.absolute(d.path), size: d.size, contentHash: d.content.Sum64()}
	_ = s.as(d.rights, func() (err error) {
		source.replaced, err = d.target.stat()
		return err // mostly, there is nothing to replace
	})
	return s.python.next(source)
}

func (d *draft) rename() error {
	dir := d.target.dir
	err := unix.Renameat(dir, d.hidden, dir, d.target.name)
	if errors.Is(err, unix.EISDIR) && unix.Unlinkat(dir, d.target.name, unix.AT_REMOVEDIR) == nil {
		return unix.Renameat(dir, d.hidden, dir, d.target.name)
	}
	return err
}

func (s *System) makeDir(path string) error {
	dir := -1
	_, err := s.at(trimSlashes(path), true, walk{makeParents: true}, func(target place) (err error) {
		if stat, err := target.stat(); err == nil && !isType(stat, unix.S_IFDIR) {
			if isType(stat, unix.S_IFLNK) && onlyRootWrites(target.dir) {
				return nil // the image's own link, such as /lib, stays
			}
			if err := unix.Unlinkat(target.dir, target.name, 0); err != nil {
				return err
			}
		}
		if err := target.makeDir(parentMode); err != nil {
			return err
		}
		if dir, err = target.openDir(); err != nil {
			return err
		}
		// With the user's rights, this fails on all but the user's own.
		return unix.Fchmod(dir, dirMode)
	})
	if dir < 0 {
		return err
	}
	defer unix.Close(dir)
	if err != nil {
		return err
	}
	return s.asRoot(func() error { return errors.Join(setDate(dir, now()), seal(dir, dirMode)) })
}

// trimSlashes makes a path name the last entry itself, be it a link.
func trimSlashes(path string) string {
	if trimmed := strings.TrimRight(path, "/"); trimmed != "" {
		return trimmed
	}
	return path
}

// seal gives a copy to root, so that programs cannot change it.
func seal(fd int, mode uint32) error {
	return errors.Join(unix.Fchown(fd, 0, 0), unix.Fchmod(fd, mode))
}

func hiddenName() string { return fmt.Sprintf(".nereus-%016x", rand.Uint64()) }
