package files

import (
	"errors"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"nereus/driver/supervisor/internal/account"
)

const (
	maxLinks   = 40 // as in the kernel
	parentMode = 0o755
)

var errUserLink = errors.New("a link that the user could have placed")

// place is a name in an open directory. The name is "." if the path ended at the directory itself.
type place struct {
	dir  int
	name string
}

func (p place) stat() (stat unix.Stat_t, err error) {
	err = unix.Fstatat(p.dir, p.name, &stat, unix.AT_SYMLINK_NOFOLLOW)
	return stat, err
}

func (p place) open(flags int, mode uint32) (int, error) {
	if p.isPrivateToSupervisor() {
		return -1, unix.EACCES
	}
	return unix.Openat(p.dir, p.name, flags|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, mode)
}

func (p place) openDir() (int, error) { return p.open(unix.O_RDONLY|unix.O_DIRECTORY, 0) }

func (p place) readLink() (string, error) {
	if p.isPrivateToSupervisor() {
		return "", unix.EACCES
	}
	buffer := make([]byte, unix.PathMax)
	n, err := unix.Readlinkat(p.dir, p.name, buffer)
	return string(buffer[:max(n, 0)]), err
}

// walk says how a path is resolved.
type walk struct {
	followLast      bool // a link at the end is followed too
	makeParents     bool
	owner           account.Account // of the parents that it makes
	refuseUserLinks bool            // fail with errUserLink at a link that the user could have placed
}

// resolve opens the directory of a path's last name, one name at a time. A trailing slash counts as a last name ".".
func (w walk) resolve(path string) (place, error) {
	at, rest := place{dir: unix.AT_FDCWD}, namesOf(path)
	for links := 0; ; {
		at.name, rest = rest[0], rest[1:]
		last := len(rest) == 0
		if last && !w.followLast {
			return at, nil
		}
		var err error
		if !last {
			var next int
			if next, err = w.enter(at); err == nil {
				_ = unix.Close(at.dir)
				at.dir = next
				continue
			}
		}
		target, linkErr := at.readLink()
		switch {
		case linkErr != nil && last:
			return at, nil
		case linkErr != nil:
		case w.refuseUserLinks && !at.isTrustedLink():
			err = errUserLink
		case links == maxLinks:
			err = unix.ELOOP
		default:
			links, rest = links+1, slices.Concat(namesOf(target), rest)
			continue
		}
		_ = unix.Close(at.dir)
		return place{}, err
	}
}

// enter opens a directory on the way. It fails at a link.
func (w walk) enter(at place) (int, error) {
	const flags = unix.O_PATH | unix.O_DIRECTORY
	dir, err := at.open(flags, 0)
	if errors.Is(err, unix.ENOENT) && w.makeParents {
		if err = at.makeDir(w.owner, parentMode); err == nil {
			return at.open(flags, 0)
		}
	}
	return dir, err
}

// namesOf splits a path. An absolute one starts with the name "/".
func namesOf(path string) []string {
	names := strings.FieldsFunc(path, func(r rune) bool { return r == '/' })
	if strings.HasPrefix(path, "/") {
		names = slices.Insert(names, 0, "/")
	}
	if strings.HasSuffix(path, "/") || path == "" {
		names = append(names, ".")
	}
	return names
}

// isTrustedLink reports whether a link is the image's own, or the work of a privileged program. That takes a directory to
// which only root can add. The link's owner proves nothing, since a user can move root's links.
func (p place) isTrustedLink() bool {
	link, err := p.stat()
	return err == nil && isType(link, unix.S_IFLNK) && link.Gid != copiedLinkGroup && onlyRootWrites(p.dir)
}

func onlyRootWrites(dir int) bool {
	var stat unix.Stat_t
	return unix.Fstat(dir, &stat) == nil && stat.Uid == 0 && stat.Mode&0o022 == 0
}

func isType(stat unix.Stat_t, fileType uint32) bool { return stat.Mode&unix.S_IFMT == fileType }

// readNames returns the next names of an open directory, and none at its end.
func readNames(dir int) ([]string, error) {
	buffer := make([]byte, 8<<10)
	for {
		n, err := unix.ReadDirent(dir, buffer)
		if n <= 0 {
			return nil, err
		}
		if _, _, names := unix.ParseDirent(buffer[:n], -1, nil); len(names) > 0 {
			return names, nil
		}
	}
}
