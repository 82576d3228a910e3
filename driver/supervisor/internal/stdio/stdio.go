// Package stdio makes a program's standard streams: a terminal or pipes.
package stdio

import (
	"fmt"

	"golang.org/x/sys/unix"

	"nereus/driver/supervisor/internal/account"
	"nereus/driver/supervisor/internal/fdio"
	"nereus/shared/wire"
)

// Input is the supervisor's end of stdin.
type Input interface {
	// Write blocks until the program has room for all of p.
	Write(p []byte) error
	// End makes the program read an end of file.
	End()
	// Abandon fails all writes, those under way too.
	Abandon()
}

// Streams are the three streams of one program. The reader of Stdout and Stderr closes them.
type Streams struct {
	Stdin          Input
	Stdout, Stderr *fdio.File
	// Child are the program's ends. On a terminal, the first two are the same.
	Child [3]int

	terminal bool
}

// Open makes streams that belong to an account, so that its programs can open /dev/stdout and the like.
func Open(owner account.Account, pipes bool, size wire.Size) (*Streams, error) {
	s := &Streams{Child: [3]int{-1, -1, -1}, terminal: !pipes}
	var err error
	if pipes {
		err = s.openPipes(owner)
	} else {
		err = s.openTerminal(owner, size)
	}
	if err == nil {
		s.Stderr, s.Child[2], err = pipe(owner, readEnd)
	}
	if err != nil {
		s.Discard()
		return nil, fmt.Errorf("open the standard streams: %w", err)
	}
	return s, nil
}

// Started closes the program's ends of the pipes. Its end of a terminal is needed until it has ended.
func (s *Streams) Started() {
	if !s.terminal {
		s.closeChild(0)
		s.closeChild(1)
	}
	s.closeChild(2)
}

// Ended gives up stdin. The outputs reach their end once no background child holds them.
func (s *Streams) Ended() {
	if s.terminal {
		s.Child[1] = -1 // the same descriptor as Child[0]
	}
	for i := range s.Child {
		s.closeChild(i)
	}
	if s.Stdin != nil {
		s.Stdin.Abandon()
	}
}

// Discard closes all streams of a program that did not start.
func (s *Streams) Discard() {
	s.Ended()
	for _, file := range []*fdio.File{s.Stdout, s.Stderr} {
		if file != nil {
			_ = file.Close()
		}
	}
}

// Backlog bounds the bytes that have been written to one of the outputs and not yet read.
func (s *Streams) Backlog(output *fdio.File) (size int) {
	if s.terminal && output == s.Stdout {
		return terminalBacklog
	}
	_ = output.Control(func(fd int) error {
		unread, err := unix.IoctlGetUint32(fd, unix.TIOCINQ)
		size = int(unread)
		return err
	})
	return size
}

func (s *Streams) closeChild(i int) {
	if s.Child[i] >= 0 {
		_ = unix.Close(s.Child[i])
		s.Child[i] = -1
	}
}

func (s *Streams) openPipes(owner account.Account) error {
	stdin, child, err := pipe(owner, writeEnd)
	if err != nil {
		return err
	}
	s.Stdin, s.Child[0] = pipeInput{stdin}, child
	s.Stdout, s.Child[1], err = pipe(owner, readEnd)
	return err
}

const readEnd, writeEnd = 0, 1

// pipe returns the supervisor's end of a new pipe, which does not block, and the program's.
func pipe(owner account.Account, ownEnd int) (own *fdio.File, child int, err error) {
	var ends [2]int
	open := func() error { return unix.Pipe2(ends[:], unix.O_CLOEXEC) }
	if err = open(); err == nil && chown(ends[0], owner) != nil { // under gVisor a pipe stays its maker's
		_, _ = unix.Close(ends[0]), unix.Close(ends[1])
		err = owner.Assume(open)
	}
	if err != nil {
		return nil, -1, err
	}
	_, _ = unix.FcntlInt(uintptr(ends[ownEnd]), unix.F_SETFL, unix.O_NONBLOCK) // cannot fail on a new pipe
	return fdio.New(ends[ownEnd]), ends[1-ownEnd], nil
}

func chown(fd int, owner account.Account) error {
	return unix.Fchown(fd, int(owner.UID), int(owner.GID))
}

type pipeInput struct{ file *fdio.File }

func (p pipeInput) Write(data []byte) error {
	_, err := p.file.Write(data)
	return err
}

func (p pipeInput) End()     { _ = p.file.Close() }
func (p pipeInput) Abandon() { _ = p.file.Close() }
