// Package layer packs a runner's writable layer into a snapshot's content, and unpacks that into a folder that an overlay can
// have as a lower layer. Both the files and the content are hostile.
//
// The content is a line with the format's version, and then one Zstandard stream. That has the root folder's entry:
//
//	entry    header, name, attributes, body
//	body     of a folder: its entries, and a header of the kind end
//	         of a file: its extents in order, each followed by its bytes, and an empty extent; all else is a hole
//	         of a symbolic link: its target
//
// Numbers are big endian. Unlike in tar, no entry has a path: a name has one part, and lies in the folder that is open. So an
// unpacker only ever makes something new in a folder that it has just made, and has nothing to resolve.
package layer

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/klauspost/compress/zstd"
)

const (
	versionLine = "nereus snapshot 1\n"
	// window is how far back the compressed stream may refer, and so what reading it costs in memory.
	window     = 4 << 20
	bufferSize = 256 << 10

	// maxDepth is more than the longest path that the kernel takes can reach. Each level costs a few descriptors.
	maxDepth = 2048

	blockSize = 4096
	// nameCost is what a further name of a file counts, and a deletion.
	nameCost = 512
	// inlineAttributes is how many bytes of extended attributes need no block of their own.
	inlineAttributes = 64
)

var (
	// ErrTooLarge is a layer that is over the limit, or nested too deeply.
	ErrTooLarge = errors.New("the files are too large for a snapshot")
	// ErrDamaged is content that Pack and Compress have not made.
	ErrDamaged = errors.New("the snapshot is damaged")
	// ErrVersion is the content of a later format.
	ErrVersion = errors.New("the snapshot has a format that this node's driver is too old for")

	errTooDeep = fmt.Errorf("%w: folders are nested more than %d deep", ErrTooLarge, maxDepth)
)

type kind uint8

const (
	kindEnd kind = iota
	kindFolder
	kindFile
	kindSymlink
	kindPipe
	kindSocket
	// kindDeletion hides what the image has under that name.
	kindDeletion
	kindHardLink
)

type header struct {
	Kind     kind
	NameSize uint8
	// Opaque marks a folder that hides the image's. Linked marks an entry that hard links may name, by counting such entries from 0.
	Opaque, Linked bool
	// Mode has the permissions, with the setuid, setgid and sticky bits.
	Mode, Attributes   uint16
	UID, GID           uint32
	Accessed, Modified timestamp
	// Size is a file's, or that of a symbolic link's target. For a hard link it is the number of its entry.
	Size int64
}

// isName says whether a text can only mean an entry of one folder.
func isName(text string) bool {
	return text != "" && text != "." && text != ".." && !strings.ContainsAny(text, "/\x00")
}

type timestamp struct {
	Seconds     int64
	Nanoseconds uint32
}

// attributeHeader precedes the name and the value of an extended attribute.
type attributeHeader struct {
	NameSize  uint8
	ValueSize uint16
}

type extent struct{ Offset, Size int64 }

// meter counts what a layer takes on a disk. Every file counts as a block at least, so the limit also bounds their number.
type meter struct {
	limit, bytes int64
	// blocks is the part of the bytes that a runner's disk counts too. That leaves out empty files, links and deletions.
	blocks int64
	// prepaid is what the present entry's data may take before it counts more.
	prepaid int64
}

func (m *meter) add(bytes int64) error {
	if bytes > m.limit-m.bytes {
		return fmt.Errorf("%w: they take more than %d MB", ErrTooLarge, m.limit>>20)
	}
	m.bytes += bytes
	return nil
}

func (m *meter) addEntry(k kind, attributes []attribute) error {
	if k == kindHardLink || k == kindDeletion {
		return m.add(nameCost)
	}
	var size int64
	for _, a := range attributes {
		size += int64(len(a.name) + len(a.value))
	}
	if m.prepaid = blockSize; size <= inlineAttributes {
		size = 0
	}
	if m.blocks += wholeBlocks(size); k == kindFolder {
		m.blocks += blockSize
	}
	return m.add(blockSize + wholeBlocks(size))
}

func (m *meter) addExtent(e extent) error {
	bytes, prepaid := wholeBlocks(e.Offset%blockSize+e.Size), m.prepaid
	m.blocks, m.prepaid = m.blocks+bytes, 0
	return m.add(bytes - prepaid)
}

func wholeBlocks(bytes int64) int64 { return (bytes + blockSize - 1) / blockSize * blockSize }

// Compress writes a snapshot's content, from what pack writes. That is the output of Pack, which is a step of its own so that
// a runner need not be frozen for this one.
func Compress(content io.Writer, pack func(io.Writer) error) error {
	if _, err := io.WriteString(content, versionLine); err != nil {
		return err
	}
	// The content's digest makes a checksum needless.
	stream, err := zstd.NewWriter(content, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(window),
		zstd.WithEncoderCRC(false), zstd.WithEncoderConcurrency(2))
	if err != nil {
		return err
	}
	if err := pack(stream); err != nil {
		stream.Reset(io.Discard) // waits for its last write
		return err
	}
	return stream.Close()
}

// decompress undoes Compress. Close the result.
func decompress(content io.Reader) (*zstd.Decoder, error) {
	buffered := bufio.NewReaderSize(content, bufferSize)
	line, _ := buffered.ReadSlice('\n') // without its end it is no such line
	var version int
	if _, err := fmt.Sscanf(string(line), "nereus snapshot %d\n", &version); err == nil && version > 1 {
		return nil, fmt.Errorf("%w: version %d", ErrVersion, version)
	}
	if string(line) != versionLine {
		return nil, fmt.Errorf("%w: it does not begin like one", ErrDamaged)
	}
	return zstd.NewReader(buffered, zstd.WithDecoderMaxWindow(window), zstd.WithDecoderConcurrency(1))
}
