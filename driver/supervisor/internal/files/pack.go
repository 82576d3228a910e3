package files

import (
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"nereus/shared/wire"
)

// leftOut are the errors of a file that is closed to the account, is of a type that no archive has, or was just replaced.
var leftOut = []error{unix.EACCES, unix.ENOENT, errNotRegular, unix.EISDIR, unix.ENOTDIR, unix.ELOOP, unix.EINVAL}

// Pack sends all that lies below a directory, within the limits of a listing.
func (s *System) Pack(conn *wire.Conn, request wire.Pack) (err error) {
	l := listing{system: s, conn: conn, withHidden: true}
	var dir int
	l.rights, err = s.atPath(request.Path, request.Privileged, walk{followLast: true}, func(top place) (err error) {
		dir, err = top.openDir()
		return err
	})
	if err != nil {
		return badPath(request.Path, err)
	}
	defer unix.Close(dir)
	if err := l.packDir(dir, ""); err != nil {
		return err
	}
	return conn.Send(wire.Done{})
}

func (l *listing) packDir(dir int, prefix string) error {
	var names []string
	err := l.system.withRights(l.rights, func() (err error) {
		names, err = l.visibleNames(dir, len(prefix))
		return err
	})
	for i := 0; err == nil && i < len(names); i++ {
		err = l.packMember(place{dir, names[i]}, prefix+names[i])
	}
	return err
}

func (l *listing) packMember(source place, name string) error {
	var member wire.Member
	var fd int
	err := l.system.withRights(l.rights, func() (err error) {
		member, fd, err = openMember(source)
		return err
	})
	if slices.ContainsFunc(leftOut, func(cause error) bool { return errors.Is(err, cause) }) {
		return nil
	}
	if err != nil {
		return badPath(name, err)
	}
	if fd >= 0 {
		defer unix.Close(fd)
	}
	member.Name = []byte(name)
	if err := l.conn.Send(member); err != nil {
		return err
	}
	if member.Type == wire.Directory {
		return l.packDir(fd, name+"/")
	}
	return l.system.queueContent(l.conn, name, fd, member.Size)
}

// openMember describes a file, and opens it unless it is a link.
func openMember(source place) (member wire.Member, fd int, err error) {
	stat, err := source.stat()
	if err != nil {
		return member, -1, err
	}
	member = wire.Member{Mode: stat.Mode & wire.ModeBits, Modified: encodable(time.Unix(stat.Mtim.Unix()))}
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFLNK:
		target, err := source.readLink()
		member.Type, member.Target = wire.SymLink, []byte(target)
		return member, -1, err
	case unix.S_IFDIR:
		member.Type = wire.Directory
		fd, err = source.openDir()
	default:
		member.Type = wire.RegularFile
		fd, member.Size, err = openRegular(source)
	}
	return member, fd, err
}

// encodable replaces a date that JSON cannot hold, which some file systems let a program set.
func encodable(date time.Time) time.Time {
	if year := date.Year(); year < 1 || year > 9999 {
		return time.Unix(0, 0)
	}
	return date
}
