package files

import (
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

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
	defer u.discardDraft()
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

// update is the state of one Update operation.
type update struct {
	system *System
	result wire.Updated
	draft  *draft // nil while there is no file to write to
}

func (u *update) noteFailure(verb, path string, err error) {
	if err == nil {
		return
	}
	if u.result.Failed++; len(u.result.Failures) < maxFailures {
		u.result.Failures = append(u.result.Failures, fmt.Sprintf("%s %.300s: %v", verb, path, err))
	}
}

// begin carries out a Delete or the Copy of a directory, or opens the draft of a file.
func (u *update) begin(frame wire.Frame) error {
	if frame.Kind == wire.KindDelete {
		change, err := wire.Decode[wire.Delete](frame)
		if err == nil {
			u.noteFailure("delete", change.Path, u.system.delete(change.Path))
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
	u.noteFailure("copy", change.Path, err)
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
		u.noteFailure("copy", u.draft.path, err)
		u.discardDraft()
	}
}

// commit gives the draft, if there is one, its date, name and owner.
func (u *update) commit() {
	d := u.draft
	if d == nil {
		return
	}
	date := u.system.dateOf(d)
	err := u.system.asRoot(func() error { return setDate(d.fd, date) })
	if err == nil {
		err = u.system.withRights(d.rights, d.rename)
	}
	if err != nil {
		u.noteFailure("copy", d.path, err)
		u.discardDraft()
		return
	}
	u.noteFailure("copy", d.path, u.system.asRoot(func() error {
		return errors.Join(giveToRoot(d.fd, fileMode), unix.Close(d.fd), unix.Close(d.target.dir))
	}))
	u.draft = nil
}

func (u *update) discardDraft() {
	if d := u.draft; d != nil {
		_ = u.system.withRights(d.rights, func() error {
			return errors.Join(unix.Unlinkat(d.target.dir, d.hidden, 0), unix.Close(d.fd), unix.Close(d.target.dir))
		})
		u.draft = nil
	}
}

// makeDir makes a directory that every user may add to, in place of any other file of that name.
func (s *System) makeDir(path string) error {
	dir := -1
	_, err := s.atPath(trimSlashes(path), true, walk{makeParents: true}, func(target place) (err error) {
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
	return s.asRoot(func() error { return errors.Join(setDate(dir, now()), giveToRoot(dir, dirMode)) })
}

// trimSlashes makes a path name the last entry itself, be it a link.
func trimSlashes(path string) string {
	if trimmed := strings.TrimRight(path, "/"); trimmed != "" {
		return trimmed
	}
	return path
}

// giveToRoot gives a copy to root, so that programs cannot change it.
func giveToRoot(fd int, mode uint32) error {
	return errors.Join(unix.Fchown(fd, 0, 0), unix.Fchmod(fd, mode))
}
