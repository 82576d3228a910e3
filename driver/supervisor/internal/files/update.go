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
	return u.serve(conn, u.begin)
}

// update is the state of one Update or Unpack operation.
type update struct {
	system *System
	result wire.Updated
	draft  *draft // nil while there is no file to write to
}

// serve passes the frame of each change to begin, and writes the content that follows it to the draft.
func (u *update) serve(conn *wire.Conn, begin func(wire.Frame) error) error {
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
		u.commit()
		if frame.Kind == wire.KindDone {
			return conn.Send(u.result)
		}
		if err := begin(frame); err != nil {
			return wire.Failf(wire.Invalid, "%v", err)
		}
	}
}

func (u *update) noteFailure(verb, path string, err error) {
	if err == nil {
		return
	}
	if u.result.Failed++; len(u.result.Failures) < maxFailures {
		u.result.Failures = append(u.result.Failures, fmt.Sprintf("%s %.300s: %v", verb, path, err))
	}
}

// begin carries out a Delete or the Copy of a directory or link, or opens the draft of a file.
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
	u.noteFailure("copy", change.Path, u.beginCopy(change))
	return nil
}

func (u *update) beginCopy(change wire.Copy) (err error) {
	s, owner := u.system, u.system.owner(change.ForUser)
	how := walk{makeParents: true, owner: owner}
	switch {
	case strings.HasSuffix(change.Path, "/"):
		return s.copyDir(change.Path, how, modeOr(change.Mode, dirMode))
	case change.LinkTarget != "":
		_, err = s.atPath(change.Path, true, how, func(target place) error { return target.makeLink(change.LinkTarget, owner, now()) })
		return err
	}
	d := &draft{path: change.Path, owner: owner, mode: modeOr(change.Mode, fileMode)}
	if d.rights, err = s.atPath(change.Path, true, how, d.open); err == nil {
		u.writeTo(d)
	}
	return err
}

func modeOr(mode *uint32, absent uint32) uint32 {
	if mode == nil {
		return absent
	}
	return *mode & wire.ModeBits
}

// writeTo makes an open draft the one that takes the content.
func (u *update) writeTo(d *draft) {
	d.content.SetSeed(u.system.python.seed)
	u.draft = d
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
		return errors.Join(give(d.fd, d.owner, d.mode), unix.Close(d.fd), unix.Close(d.target.dir))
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

// copyDir makes a directory, or gives one that exists its owner and mode.
func (s *System) copyDir(path string, how walk, mode uint32) error {
	dir := -1
	_, err := s.atPath(trimSlashes(path), true, how, func(target place) (err error) {
		if dir, err = target.ensureDir(how.owner, parentMode); dir < 0 {
			return err
		}
		// With the user's rights, this fails on all but the user's own.
		return unix.Fchmod(dir, mode)
	})
	if dir < 0 {
		return err
	}
	defer unix.Close(dir)
	if err != nil {
		return err
	}
	return s.asRoot(func() error { return errors.Join(setDate(dir, now()), give(dir, how.owner, mode)) })
}

// trimSlashes makes a path name the last entry itself, be it a link.
func trimSlashes(path string) string {
	if trimmed := strings.TrimRight(path, "/"); trimmed != "" {
		return trimmed
	}
	return path
}
