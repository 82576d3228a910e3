package files

import (
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"nereus/driver/supervisor/internal/account"
	"nereus/shared/wire"
)

// Unpack makes the members that arrive on the connection, and answers.
func (s *System) Unpack(conn *wire.Conn, request wire.Unpack) (err error) {
	u := unpacking{update: update{system: s}, owner: s.owner(request.ForUser)}
	u.rights, err = s.atPath(request.Path+"/", true, walk{makeParents: true, owner: u.owner}, func(top place) (err error) {
		u.top, err = top.open(unix.O_PATH|unix.O_DIRECTORY, 0)
		return err
	})
	if err != nil {
		return badPath(request.Path, err)
	}
	defer unix.Close(u.top)
	return u.serve(conn, u.begin)
}

// unpacking is the state of one Unpack operation.
type unpacking struct {
	update
	top           int
	rights, owner account.Account
}

func (u *unpacking) begin(frame wire.Frame) error {
	member, err := wire.Decode[wire.Member](frame)
	// After a failure, a hard link could find under its target's name a file that is not the archive's.
	if err != nil || u.result.Failed > 0 {
		return err
	}
	u.system.adding.Lock()
	defer u.system.adding.Unlock()
	u.noteFailure("unpack", string(member.Name), u.system.withRights(u.rights, func() error {
		return u.at(member.Name, func(target place) error { return u.makeMember(target, member) })
	}))
	return nil
}

// at runs work on the place that a member's name stands for. It follows no link on the way.
func (u *unpacking) at(name []byte, work func(place) error) error {
	if !wire.IsMemberName(name) {
		return errors.New("the name leaves the directory")
	}
	names := strings.Split(string(name), "/")
	at := place{u.top, names[0]}
	for _, next := range names[1:] {
		dir, err := walk{makeParents: true, owner: u.owner}.enter(at)
		if err != nil {
			return err
		}
		defer unix.Close(dir)
		at = place{dir, next}
	}
	return work(at)
}

func (u *unpacking) makeMember(target place, member wire.Member) error {
	member.Mode &= wire.ModeBits
	switch member.Type {
	case wire.Directory:
		return u.makeDir(target, member)
	case wire.SymLink:
		return target.makeLink(string(member.Target), u.owner, member.Modified)
	case wire.HardLink:
		return u.at(member.Target, target.makeHardLink)
	case wire.RegularFile:
		d := &draft{path: string(member.Name), owner: u.owner, mode: member.Mode, date: member.Modified, rights: u.rights}
		err := d.open(target)
		if err == nil {
			u.writeTo(d)
		}
		return err
	default:
		return fmt.Errorf("the type %.20q is unknown", member.Type)
	}
}

func (u *unpacking) makeDir(target place, member wire.Member) error {
	dir, err := target.ensureDir(u.owner, member.Mode)
	if dir < 0 {
		return err
	}
	defer unix.Close(dir)
	var stat unix.Stat_t
	if err := unix.Fstat(dir, &stat); err != nil {
		return err
	}
	// An earlier member may have implied it, with more permissions than it is to have.
	if surplus := stat.Mode & 0o777 &^ member.Mode; surplus != 0 {
		err = unix.Fchmod(dir, stat.Mode&^surplus)
	}
	return errors.Join(err, setDate(dir, member.Modified))
}
