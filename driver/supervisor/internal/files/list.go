package files

import (
	"errors"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"nereus/driver/supervisor/internal/account"
	"nereus/shared/wire"
)

const (
	// maxListingBytes bounds the names of a listing, which the supervisor sorts and the coordinator holds.
	maxListingBytes = 16 << 20
	// batchSize keeps a frame under its limit even if every byte of every name and link must be escaped.
	batchSize = 16
	// flushEvery is how many entries travel in one write.
	flushEvery = 16 * batchSize
)

// List sends the entries of a directory in the order of `ls -R`, or the one entry of anything else.
func (s *System) List(conn *wire.Conn, request wire.List, withHidden bool) error {
	l := listing{system: s, conn: conn, names: s.accounts.Current(), recursive: request.Recursive, withHidden: withHidden}
	dir := -1
	var itself wire.Entry
	var err error
	l.rights, err = s.atPath(request.Path, request.Privileged, walk{}, func(target place) (err error) {
		if itself, err = l.describe(target, request.Path); err == nil && itself.Type == "d" {
			dir, err = target.openDir()
		}
		return err
	})
	if err != nil {
		return badPath(request.Path, err)
	}
	if dir < 0 {
		return conn.Send(wire.Entries{itself}, wire.Done{})
	}
	prefix := ""
	if request.Recursive {
		prefix = strings.TrimRight(request.Path, "/") + "/"
	}
	if err := l.sendDir(dir, prefix); err != nil {
		return err
	}
	return conn.Send(wire.Done{})
}

type listing struct {
	system     *System
	conn       *wire.Conn
	rights     account.Account
	names      *account.Table
	recursive  bool
	withHidden bool

	count, bytes int // of the names read so far
	unflushed    int
}

// sendDir sends a directory's entries, then those of its subdirectories, and closes it.
func (l *listing) sendDir(dir int, prefix string) error {
	defer unix.Close(dir)
	var names []string
	if err := l.system.withRights(l.rights, func() (err error) {
		names, err = l.visibleNames(dir, len(prefix))
		return err
	}); err != nil {
		return err
	}
	var subdirs []string
	for batch := range slices.Chunk(names, batchSize) {
		entries, err := l.sendBatch(dir, prefix, batch)
		if err != nil {
			return err
		}
		for _, entry := range entries {
			if l.recursive && entry.Type == "d" {
				subdirs = append(subdirs, entry.Name)
			}
		}
	}
	for _, path := range subdirs {
		var subdir int
		if l.system.withRights(l.rights, func() (err error) {
			subdir, err = place{dir, path[len(prefix):]}.openDir()
			return err
		}) != nil {
			continue // unreadable, or gone
		}
		if err := l.sendDir(subdir, path+"/"); err != nil {
			return err
		}
	}
	return nil
}

func (l *listing) visibleNames(dir, prefixLength int) ([]string, error) {
	var visible []string
	for {
		names, err := readNames(dir)
		if len(names) == 0 {
			slices.Sort(visible)
			if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EACCES) {
				err = nil // removed meanwhile, or a part of /proc
			}
			return visible, err
		}
		for _, name := range names {
			if !l.withHidden && strings.HasPrefix(name, ".") {
				continue
			}
			if err := l.countName(prefixLength + len(name)); err != nil {
				return nil, err
			}
			visible = append(visible, name)
		}
	}
}

func (l *listing) countName(length int) error {
	l.count++
	l.bytes += length
	switch {
	case l.count > wire.MaxEntries:
		return wire.Failf(wire.TooLarge, "the listing is over the limit of %d entries", wire.MaxEntries)
	case l.bytes > maxListingBytes:
		return wire.Failf(wire.TooLarge, "the listing's names are over the limit of %d bytes", maxListingBytes)
	case length > wire.MaxPathLength:
		return wire.Failf(wire.TooLarge, "a name in the listing is over the limit of %d bytes", wire.MaxPathLength)
	}
	return nil
}

func (l *listing) sendBatch(dir int, prefix string, names []string) (wire.Entries, error) {
	entries := make(wire.Entries, 0, len(names))
	err := l.system.withRights(l.rights, func() error {
		for _, name := range names {
			if entry, err := l.describe(place{dir, name}, prefix+name); err == nil {
				entries = append(entries, entry)
				l.bytes += len(entry.LinkTarget)
			}
		}
		return nil
	})
	if err == nil {
		err = l.conn.Queue(entries)
	}
	if l.unflushed += len(entries); err == nil && l.unflushed >= flushEvery {
		l.unflushed, err = 0, l.conn.Flush()
	}
	return entries, err
}

func (l *listing) describe(target place, name string) (wire.Entry, error) {
	stat, err := target.stat()
	if err != nil {
		return wire.Entry{}, err
	}
	entry := wire.Entry{
		Name: name, Type: typeLetters[stat.Mode&unix.S_IFMT], Size: stat.Size, Modified: stat.Mtim.Sec,
		Permissions: permissions(stat.Mode), Owner: l.names.UserName(stat.Uid), Group: l.names.GroupName(stat.Gid),
	}
	if isType(stat, unix.S_IFLNK) {
		entry.LinkTarget, _ = target.readLink()
	}
	return entry, nil
}

var typeLetters = map[uint32]string{
	unix.S_IFREG: "-", unix.S_IFDIR: "d", unix.S_IFLNK: "l", unix.S_IFIFO: "p", unix.S_IFSOCK: "s", unix.S_IFCHR: "c", unix.S_IFBLK: "b",
}

func permissions(mode uint32) string {
	letters := []byte("rwxrwxrwx")
	for i := range letters {
		if mode&(0o400>>i) == 0 {
			letters[i] = '-'
		}
	}
	for i, special := range []string{"Ss", "Ss", "Tt"} {
		if mode&(unix.S_ISUID>>i) != 0 {
			letters[3*i+2] = special[mode>>(6-3*i)&1]
		}
	}
	return string(letters)
}
