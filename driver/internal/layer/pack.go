package layer

import (
	"bufio"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"

	"golang.org/x/sys/unix"
)

// Reading leaves the times as they are, and follows no link.
const readFlags = unix.O_RDONLY | unix.O_NOFOLLOW | unix.O_NONBLOCK | unix.O_NOATIME | unix.O_CLOEXEC

// Stack names the folders of a runner's overlay.
type Stack struct {
	// Layers are the upper folder and, for a fork, the snapshot below it. Pack makes one of them.
	Layers []string
	Image  string
}

// Pack writes the layers for Compress, and returns what they count toward a limit, of which 0 is none. They must not change
// meanwhile. Devices are left out.
func Pack(ctx context.Context, w io.Writer, stack Stack, limit int64) (bytes int64, err error) {
	p := &packer{
		ctx: ctx, out: bufio.NewWriterSize(w, bufferSize), buffer: make([]byte, bufferSize),
		meter: meter{limit: cmp.Or(limit, math.MaxInt64)}, linked: map[fileID]int64{}, root: folder{image: noFolder},
	}
	root := &p.root
	defer root.close()
	for _, path := range stack.Layers {
		dir, err := unix.Open(path, readFlags|unix.O_DIRECTORY, 0)
		if err != nil {
			return 0, fmt.Errorf("open %s: %w", path, err)
		}
		root.layers = append(root.layers, dir)
	}
	if root.image, err = unix.Open(stack.Image, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0); err != nil {
		return 0, fmt.Errorf("open the image's files: %w", err)
	}
	if err := p.entry(*root, "."); err != nil {
		return 0, err
	}
	return p.meter.bytes, p.out.Flush()
}

type packer struct {
	ctx    context.Context
	out    *bufio.Writer // which keeps its first error for every later write
	buffer []byte
	meter  meter
	root   folder
	// linked has the numbers of the entries that have several names.
	linked map[fileID]int64
}

type fileID struct{ device, inode uint64 }

// entry writes what the folder's top layer has under a name.
func (p *packer) entry(in folder, name string) error {
	var stat unix.Stat_t
	if err := cmp.Or(p.ctx.Err(), unix.Fstatat(in.layers[0], name, &stat, unix.AT_SYMLINK_NOFOLLOW)); err != nil {
		return err
	}
	if number, seen := p.linked[fileID{stat.Dev, stat.Ino}]; seen {
		return p.write(header{Kind: kindHardLink, Size: number}, name, nil)
	}
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFDIR:
		return p.folder(in, name, headerOf(kindFolder, &stat))
	case unix.S_IFREG:
		return p.file(in.layers[0], name, p.linkable(kindFile, &stat))
	case unix.S_IFLNK:
		return p.symlink(in.layers[0], name, p.linkable(kindSymlink, &stat))
	case unix.S_IFIFO:
		return p.write(p.linkable(kindPipe, &stat), name, nil)
	case unix.S_IFSOCK:
		return p.write(p.linkable(kindSocket, &stat), name, nil)
	}
	// The overlay marks a deletion with the device 0:0. One that hides nothing must go, since the kernel would list it in a
	// folder that only the snapshot has.
	if hides, err := anyHas(name, in.image); !hides {
		return err
	}
	return p.write(header{Kind: kindDeletion}, name, nil)
}

// linkable returns the header of something that may have further names.
func (p *packer) linkable(k kind, stat *unix.Stat_t) header {
	h := headerOf(k, stat)
	if h.Size, h.Linked = stat.Size, stat.Nlink > 1; h.Linked {
		p.linked[fileID{stat.Dev, stat.Ino}] = int64(len(p.linked))
	}
	return h
}

func (p *packer) write(h header, name string, attributes []attribute) error {
	h.NameSize, h.Attributes = uint8(len(name)), uint16(len(attributes))
	_ = binary.Write(p.out, binary.BigEndian, h)
	_, err := p.out.WriteString(name)
	for _, a := range attributes {
		_ = binary.Write(p.out, binary.BigEndian, attributeHeader{uint8(len(a.name)), uint16(len(a.value))})
		_, err = p.out.Write(append([]byte(a.name), a.value...))
	}
	return cmp.Or(err, p.meter.addEntry(h.Kind, attributes))
}

func (p *packer) writeWithAttributes(h header, name string, fd int) error {
	attributes, err := readAttributes(fd, p.buffer)
	if err != nil {
		return err
	}
	return p.write(h, name, attributes)
}

func (p *packer) folder(in folder, name string, h header) error {
	if in.depth > maxDepth {
		return errTooDeep
	}
	sub, err := in.open(name)
	defer sub.close()
	if err == nil {
		err = sub.followRename(in, p.root)
	}
	if err != nil {
		return err
	}
	h.Opaque = sub.opaque
	if err := p.writeWithAttributes(h, name, sub.layers[0]); err != nil {
		return err
	}
	for i, layer := range sub.layers {
		below := folder{layers: sub.layers[i:], image: sub.image, depth: sub.depth}
		err := p.eachName(layer, func(name string) error {
			if hidden, err := anyHas(name, sub.layers[:i]...); hidden || err != nil {
				return err
			}
			return p.entry(below, name)
		})
		if err != nil {
			return err
		}
	}
	return binary.Write(p.out, binary.BigEndian, header{Kind: kindEnd})
}

// eachName holds only a few names at a time, however many the folder has.
func (p *packer) eachName(dir int, visit func(string) error) error {
	for {
		size, err := unix.ReadDirent(dir, p.buffer[:8<<10])
		if size <= 0 {
			return err
		}
		_, _, names := unix.ParseDirent(p.buffer[:size], -1, nil)
		for _, name := range names {
			if err := visit(name); err != nil {
				return err
			}
		}
	}
}

func (p *packer) symlink(dir int, name string, h header) error {
	size, err := unix.Readlinkat(dir, name, p.buffer)
	h.Size = int64(size)
	if err = cmp.Or(err, p.write(h, name, nil)); err == nil {
		_, err = p.out.Write(p.buffer[:size])
	}
	return err
}

func (p *packer) file(dir int, name string, h header) error {
	fd, err := unix.Openat(dir, name, readFlags, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if err := p.writeWithAttributes(h, name, fd); err != nil {
		return err
	}
	for end := int64(0); end < h.Size; {
		start, err := unix.Seek(fd, end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) { // the rest is a hole
			break
		}
		if err == nil {
			end, err = unix.Seek(fd, start, unix.SEEK_HOLE)
		}
		if err == nil {
			err = p.extent(fd, extent{start, end - start})
		}
		if err != nil {
			return err
		}
	}
	return binary.Write(p.out, binary.BigEndian, extent{})
}

func (p *packer) extent(fd int, e extent) error {
	err := cmp.Or(p.meter.addExtent(e), binary.Write(p.out, binary.BigEndian, e))
	for done := int64(0); done < e.Size && err == nil; {
		var size int
		if size, err = unix.Pread(fd, p.buffer[:min(e.Size-done, bufferSize)], e.Offset+done); size <= 0 {
			return cmp.Or(err, io.ErrUnexpectedEOF)
		}
		_, err = p.out.Write(p.buffer[:size])
		done, err = done+int64(size), cmp.Or(err, p.ctx.Err())
	}
	return err
}
