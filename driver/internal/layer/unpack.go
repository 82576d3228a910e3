package layer

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

const (
	// Files is the subfolder in which Unpack leaves the layer.
	Files = "files"
	// linksDir has a further name for each entry that hard links may name, which is its number.
	linksDir = "links"

	// maxFileSize is more than a slot's disk allows, even with holes, and keeps sums from overflowing.
	maxFileSize = 1 << 50
	// maxAttributes bounds the bytes of one entry's extended attributes. A slot's disk has one block for them.
	maxAttributes = 64 << 10
)

// Unpack reads a snapshot's content to its end, and makes its layer in an empty folder that nobody else can reach. The layer must
// count no more than Pack has said. It returns what the files take of a runner's disk limit. After a failure, remove the folder.
func Unpack(content io.Reader, dir string, bytes int64) (diskBytes int64, _ error) {
	stream, err := decompress(content)
	if err != nil {
		return 0, err
	}
	defer stream.Close()
	top, err := os.Open(dir)
	if err != nil {
		return 0, err
	}
	defer top.Close()
	links := filepath.Join(dir, linksDir)
	if err := os.Mkdir(links, 0o700); err != nil {
		return 0, err
	}
	u := &unpacker{in: bufio.NewReader(stream), buffer: make([]byte, bufferSize), meter: meter{limit: bytes}, top: int(top.Fd())}
	if err := u.root(); err != nil {
		if errno, _ := errors.AsType[unix.Errno](err); slices.Contains(nodeFaults, errno) {
			return 0, err
		}
		return 0, fmt.Errorf("%w: %v", ErrDamaged, err) //nolint:errorlint // files that are larger than it says are damage too
	}
	return u.meter.blocks, os.RemoveAll(links)
}

// nodeFaults are the failures that say nothing about the content.
var nodeFaults = []unix.Errno{unix.ENOSPC, unix.EDQUOT, unix.EROFS, unix.EIO, unix.EMFILE, unix.ENFILE, unix.ENOMEM, unix.EPERM, unix.ENOTSUP}

type unpacker struct {
	in     *bufio.Reader
	buffer []byte
	meter  meter
	top    int
	linked int64
}

type entry struct {
	header
	name       string
	attributes []attribute
}

func (u *unpacker) root() error {
	e, err := u.next()
	if err != nil {
		return err
	}
	if e.Kind != kindFolder {
		return errors.New("its root is no folder")
	}
	e.name = Files
	if err := u.make(u.top, e, 0); err != nil {
		return err
	}
	if _, err := u.in.ReadByte(); !errors.Is(err, io.EOF) {
		return errors.New("something follows its last file")
	}
	return nil
}

func (u *unpacker) text(size int) (string, error) {
	_, err := io.ReadFull(u.in, u.buffer[:size])
	return string(u.buffer[:size]), err
}

// next reads an entry up to its body.
func (u *unpacker) next() (e entry, err error) {
	if err := binary.Read(u.in, binary.BigEndian, &e.header); err != nil || e.Kind == kindEnd {
		return e, err
	}
	if e.name, err = u.text(int(e.NameSize)); err != nil {
		return e, err
	}
	if e.Attributes > 0 && e.Kind != kindFolder && e.Kind != kindFile {
		return e, fmt.Errorf("%q cannot have attributes", e.name)
	}
	for room := maxAttributes; len(e.attributes) < int(e.Attributes); {
		var sizes attributeHeader
		if err := binary.Read(u.in, binary.BigEndian, &sizes); err != nil {
			return e, err
		}
		both, err := u.text(int(sizes.NameSize) + int(sizes.ValueSize))
		if err != nil {
			return e, err
		}
		a := attribute{both[:sizes.NameSize], []byte(both[sizes.NameSize:])}
		if room -= len(both); room < 0 || !isKept(a.name) {
			return e, fmt.Errorf("%q cannot have the attribute %q", e.name, a.name)
		}
		e.attributes = append(e.attributes, a)
	}
	return e, u.meter.addEntry(e.Kind, e.attributes)
}

// make makes an entry. Each call that it uses fails if the name is taken, so none follows a link.
func (u *unpacker) make(dir int, e entry, depth int) (err error) {
	if !isName(e.name) {
		return fmt.Errorf("%q is no file's name", e.name)
	}
	switch e.Kind {
	case kindHardLink:
		return unix.Linkat(u.top, linkName(e.Size), dir, e.name, 0)
	case kindDeletion:
		return unix.Mknodat(dir, e.name, unix.S_IFCHR, 0)
	case kindFolder:
		err = u.folder(dir, e, depth)
	case kindFile:
		err = u.file(dir, e)
	case kindSymlink:
		err = u.symlink(dir, e)
	case kindPipe:
		err = unix.Mknodat(dir, e.name, unix.S_IFIFO, 0)
	case kindSocket:
		err = unix.Mknodat(dir, e.name, unix.S_IFSOCK, 0)
	default:
		err = fmt.Errorf("%q has the unknown kind %d", e.name, e.Kind)
	}
	if err == nil && e.Linked && e.Kind != kindFolder {
		err = unix.Linkat(dir, e.name, u.top, linkName(u.linked), 0)
		u.linked++
	}
	if err != nil {
		return err
	}
	return applyHeader(dir, e.name, e.header)
}

func linkName(number int64) string { return linksDir + "/" + strconv.FormatInt(number, 10) }

// folder gives a folder its attributes last, or its entries would inherit an access list.
func (u *unpacker) folder(parent int, e entry, depth int) error {
	if depth > maxDepth {
		return errTooDeep
	}
	if err := unix.Mkdirat(parent, e.name, 0o700); err != nil {
		return err
	}
	dir, err := unix.Openat(parent, e.name, readFlags|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	if e.Opaque {
		e.attributes = append(e.attributes, attribute{opaqueAttribute, []byte("y")})
	}
	for {
		inner, err := u.next()
		if err == nil && inner.Kind == kindEnd {
			return writeAttributes(dir, e.attributes)
		}
		if err == nil {
			err = u.make(dir, inner, depth+1)
		}
		if err != nil {
			return err
		}
	}
}

func (u *unpacker) symlink(dir int, e entry) error {
	if e.Size < 0 || e.Size >= unix.PathMax {
		return fmt.Errorf("the link %q has a target of %d bytes", e.name, e.Size)
	}
	target, err := u.text(int(e.Size))
	if err != nil {
		return err
	}
	return unix.Symlinkat(target, dir, e.name)
}

func (u *unpacker) file(dir int, e entry) error {
	if e.Size < 0 || e.Size > maxFileSize {
		return fmt.Errorf("%q has %d bytes", e.name, e.Size)
	}
	fd, err := unix.Openat(dir, e.name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), e.name)
	defer file.Close()
	for end := int64(0); ; {
		var data extent
		switch err := binary.Read(u.in, binary.BigEndian, &data); {
		case err != nil:
			return err
		case data.Size == 0 && end == e.Size:
			return writeAttributes(fd, e.attributes)
		case data.Size == 0:
			return errors.Join(file.Truncate(e.Size), writeAttributes(fd, e.attributes))
		case data.Offset < end || data.Size < 0 || data.Size > e.Size-data.Offset:
			return fmt.Errorf("%q has bytes out of order, or past its end", e.name)
		}
		if err := u.meter.addExtent(data); err != nil {
			return err
		}
		// If the content ends early, the next read says so.
		if _, err := io.CopyBuffer(io.NewOffsetWriter(file, data.Offset), io.LimitReader(u.in, data.Size), u.buffer); err != nil {
			return err
		}
		end = data.Offset + data.Size
	}
}
