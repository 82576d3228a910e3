package layer

import (
	"errors"
	"math"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	// opaqueAttribute is "y" on a folder that an overlay does not merge with those below it.
	opaqueAttribute = "trusted.overlay.opaque"
	// redirectAttribute says where a renamed folder lies in the layers below.
	redirectAttribute = "trusted.overlay.redirect"
)

// attribute is an extended attribute.
type attribute struct {
	name  string
	value []byte
}

// isKept says whether a snapshot has an attribute. The others could steer the overlay or grant rights. Access lists stay,
// since without its list a file's mode would give its group more than it had.
func isKept(name string) bool {
	return strings.HasPrefix(name, "user.") || name == "system.posix_acl_access" || name == "system.posix_acl_default"
}

// readAttributes returns the attributes that are kept. The buffer must hold the 64 KiB that the kernel allows.
func readAttributes(fd int, buffer []byte) (attributes []attribute, _ error) {
	buffer = buffer[:math.MaxUint16]
	size, err := unix.Flistxattr(fd, buffer)
	if err != nil {
		return nil, err
	}
	for name := range strings.SplitSeq(string(buffer[:size]), "\x00") {
		if isKept(name) {
			if size, err = unix.Fgetxattr(fd, name, buffer); err != nil {
				return nil, err
			}
			attributes = append(attributes, attribute{name, append([]byte(nil), buffer[:size]...)})
		}
	}
	return attributes, nil
}

// overlayMark returns one of the overlay's own attributes, or "".
func overlayMark(dir int, name string) (string, error) {
	var value [unix.PathMax]byte
	size, err := unix.Fgetxattr(dir, name, value[:])
	// The image's root may be an overlay itself, of which older kernels refuse to read them.
	if errors.Is(err, unix.ENODATA) || errors.Is(err, unix.ENOTSUP) {
		return "", nil
	}
	return string(value[:max(size, 0)]), err
}

func isOpaque(dir int) (bool, error) {
	mark, err := overlayMark(dir, opaqueAttribute)
	return mark == "y", err
}

func headerOf(k kind, stat *unix.Stat_t) header {
	return header{
		Kind: k, Mode: uint16(stat.Mode &^ unix.S_IFMT), UID: stat.Uid, GID: stat.Gid,
		Accessed: timestamp{stat.Atim.Sec, uint32(stat.Atim.Nsec)}, Modified: timestamp{stat.Mtim.Sec, uint32(stat.Mtim.Nsec)},
	}
}

func writeAttributes(fd int, attributes []attribute) error {
	for _, a := range attributes {
		if err := unix.Fsetxattr(fd, a.name, a.value, 0); err != nil {
			return err
		}
	}
	return nil
}

// applyHeader gives an owner, a mode and times to what was just made with the header's kind.
func applyHeader(dir int, name string, h header) error {
	err := unix.Fchownat(dir, name, int(h.UID), int(h.GID), unix.AT_SYMLINK_NOFOLLOW)
	if err == nil && h.Kind != kindSymlink { // second, since a change of owner takes the setuid bit away
		err = unix.Fchmodat(dir, name, uint32(h.Mode)&^unix.S_IFMT, 0)
	}
	if err != nil {
		return err
	}
	return unix.UtimesNanoAt(dir, name, []unix.Timespec{h.Accessed.timespec(), h.Modified.timespec()}, unix.AT_SYMLINK_NOFOLLOW)
}

func (t timestamp) timespec() unix.Timespec {
	return unix.Timespec{Sec: t.Seconds, Nsec: int64(t.Nanoseconds)}
}

// MatchRoot gives a new upper folder the owner, mode, times and attributes of an unpacked snapshot's root. An overlay shows those
// of its upper folder as its own.
func MatchRoot(upper, snapshot string) error {
	from, err := os.Open(snapshot)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := os.Open(upper)
	if err != nil {
		return err
	}
	defer to.Close()
	var stat unix.Stat_t
	attributes, err := readAttributes(int(from.Fd()), make([]byte, math.MaxUint16))
	if err := errors.Join(err, unix.Fstat(int(from.Fd()), &stat)); err != nil {
		return err
	}
	return errors.Join(writeAttributes(int(to.Fd()), attributes), applyHeader(unix.AT_FDCWD, upper, headerOf(kindFolder, &stat)))
}
