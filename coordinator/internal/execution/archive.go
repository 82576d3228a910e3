package execution

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"nereus/coordinator/internal/budget"
	"nereus/coordinator/internal/traffic"
	"nereus/shared/wire"
)

// memberSize is about that of a wire.Member in a map, without its names.
const memberSize = 160

var memberTypes = map[byte]wire.MemberType{
	tar.TypeReg: wire.RegularFile, tar.TypeGNUSparse: wire.RegularFile,
	tar.TypeDir: wire.Directory, tar.TypeSymlink: wire.SymLink, tar.TypeLink: wire.HardLink,
}

// Unpack makes the entries of a tar stream. It stops at the first that is bad, and those before it stay.
func (r Runner) Unpack(ctx context.Context, request wire.Unpack, content io.Reader, memory *budget.Account) (wire.Updated, error) {
	stream := callersReader{Reader: content}
	return r.change(ctx, changes{request: request, needs: "archives", queue: func(conn *wire.Conn) error {
		if stream.begun {
			return callersError{ErrUnreachable}
		}
		u := unpacking{conn: conn, archive: tar.NewReader(io.TeeReader(&stream, r.Traffic.Writer(traffic.FileIn, io.Discard))), memory: memory, sent: map[string]wire.Member{}}
		return u.send()
	}})
}

// unpacking turns a tar stream into members.
type unpacking struct {
	conn    *wire.Conn
	archive *tar.Reader
	memory  *budget.Account
	sent    map[string]wire.Member // the latest of each name
}

func (u *unpacking) send() error {
	content, buffer := dataWriter{conn: u.conn}, make([]byte, writeSize)
	for count := 0; ; count++ {
		header, err := u.archive.Next()
		if errors.Is(err, io.EOF) {
			return u.dateDirectories()
		}
		if err != nil {
			return badArchive(err)
		}
		if header.Typeflag == tar.TypeXGlobalHeader || header.Typeflag == tar.TypeDir && path.Clean(header.Name) == "." {
			continue
		}
		member, err := u.admit(header, count)
		if err != nil {
			return callersError{err}
		}
		if err := u.conn.Send(member); err != nil {
			return err
		}
		if _, err := io.CopyBuffer(&content, archiveContent{u.archive}, buffer); err != nil {
			return err
		}
	}
}

// admit checks an entry, and notes it as sent.
func (u *unpacking) admit(header *tar.Header, count int) (wire.Member, error) {
	name := path.Clean(header.Name)
	member := wire.Member{Name: []byte(name), Type: memberTypes[header.Typeflag], Mode: uint32(header.Mode & wire.ModeBits), Modified: header.ModTime}
	refuse := func(problem string) (wire.Member, error) {
		return member, wire.Failf(wire.Invalid, "archive: %.300q %s", header.Name, problem)
	}
	switch member.Type {
	case wire.RegularFile:
		member.Size = header.Size
	case wire.Directory:
	case wire.SymLink:
		if member.Target = []byte(header.Linkname); len(member.Target) == 0 || len(member.Target) > wire.MaxPathLength {
			return refuse("links to an empty or overlong path")
		}
	case wire.HardLink:
		member.Target = []byte(path.Clean(header.Linkname))
		if earlier := u.sent[string(member.Target)].Type; earlier != wire.RegularFile && earlier != wire.HardLink {
			return refuse("is a hard link, and not to an earlier file of the archive")
		}
	default:
		return refuse("is neither a file, a directory nor a link")
	}
	switch year := member.Modified.UTC().Year(); {
	case count >= wire.MaxEntries:
		return member, wire.Failf(wire.TooLarge, "archive: it is over the limit of %d entries", wire.MaxEntries)
	case !wire.IsMemberName(member.Name):
		return refuse("leaves the directory, or is too long")
	case year < 1 || year > 9999:
		return refuse("has an impossible date")
	}
	member.Modified = member.Modified.UTC()
	u.sent[name] = member
	return member, u.memory.Take(memberSize + len(header.Name) + len(member.Name) + len(member.Target))
}

// dateDirectories sends the directories again, since each entry that was added has changed its directory's date.
func (u *unpacking) dateDirectories() error {
	for _, name := range slices.Sorted(maps.Keys(u.sent)) {
		if member := u.sent[name]; member.Type == wire.Directory {
			if err := u.conn.Send(member); err != nil {
				return err
			}
		}
	}
	return nil
}

// archiveContent reads the present entry.
type archiveContent struct{ archive *tar.Reader }

func (c archiveContent) Read(p []byte) (int, error) {
	n, err := c.archive.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = badArchive(err)
	}
	return n, err
}

func badArchive(err error) error {
	if _, brokeOff := errors.AsType[callersError](err); brokeOff {
		return err
	}
	return callersError{wire.Failf(wire.Invalid, "archive: it is not a whole, uncompressed tar stream: %v", err)}
}

// Pack writes a directory as a tar stream, to the writer that begin returns once the directory is found.
func (r Runner) Pack(ctx context.Context, request wire.Pack, begin func() io.Writer) error {
	return r.nameIfUnsupported(r.do(ctx, func(conn *wire.Conn) error {
		if err := conn.Send(request); err != nil {
			return err
		}
		if err := conn.PeekFailure(); err != nil {
			return err
		}
		if err := writeArchive(conn, tar.NewWriter(callersWriter{r.Traffic.Writer(traffic.FileOut, begin())})); err != nil {
			return unrepeatable{err}
		}
		return nil
	}), "archives")
}

func writeArchive(conn *wire.Conn, archive *tar.Writer) error {
	for order := (treeOrder{}); ; {
		frame, err := conn.Receive()
		if err != nil {
			return err
		}
		if frame.Kind == wire.KindDone {
			return archive.Close()
		}
		member, err := wire.Decode[wire.Member](frame)
		if err != nil {
			return err
		}
		header, known := headerOf(member)
		if !known || !order.accepts(member) {
			return fmt.Errorf("%w: %.100q has no place in the archive", wire.ErrProtocol, member.Name)
		}
		if err := archive.WriteHeader(header); err != nil {
			return err
		}
		if err := conn.ReceiveData(archive, header.Size); err != nil {
			return err
		}
	}
}

func headerOf(member wire.Member) (_ *tar.Header, known bool) {
	header := &tar.Header{Name: string(member.Name), Mode: int64(member.Mode & wire.ModeBits), ModTime: member.Modified, Format: tar.FormatPAX}
	switch member.Type {
	case wire.RegularFile:
		header.Typeflag, header.Size = tar.TypeReg, member.Size
	case wire.Directory:
		header.Typeflag, header.Name = tar.TypeDir, header.Name+"/"
	case wire.SymLink:
		header.Typeflag, header.Linkname = tar.TypeSymlink, string(member.Target)
	default:
		return nil, false
	}
	return header, true
}

// treeOrder holds a supervisor to the order of wire.Pack. Each name then comes once, and only below the archive's own
// directories. So even a careless tool that unpacks it writes nothing through a link.
type treeOrder struct {
	last []string
	// open is the innermost directory to which the next member may belong.
	open []string
}

func (o *treeOrder) accepts(member wire.Member) bool {
	names := strings.Split(string(member.Name), "/")
	parent := names[:len(names)-1]
	ok := wire.IsMemberName(member.Name) && slices.Compare(o.last, names) < 0 &&
		len(parent) <= len(o.open) && slices.Equal(parent, o.open[:len(parent)])
	if o.last, o.open = names, parent; member.Type == wire.Directory {
		o.open = names
	}
	return ok
}
