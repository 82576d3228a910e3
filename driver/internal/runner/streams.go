package runner

import (
	"cmp"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"nereus/shared/link"
	"nereus/shared/wire"
)

const (
	// maxStdin is above what a request can hold.
	maxStdin = 64 << 20
	// A program's streams close just before its end is known. If its peer heard of that at once, it might end in turn and seem to
	// have been first. So the driver passes a closed stream on only when the program has ended, or has run on for closeDelay. It
	// also waits so long before it breaks the stdout of a program whose peer no longer reads, which spares a last word SIGPIPE.
	closeDelay = 250 * time.Millisecond
)

// streams are the driver's ends of a step's standard streams.
type streams struct {
	// stdin is a pipe from the peer, or else a file in memory.
	stdin          *os.File
	stdinSize      int64
	stdout, stderr output
	kept           *keptFile // nil unless its stdout is kept

	keeping sync.Mutex
	keepErr error // guarded by keeping
}

// output is stdout or stderr.
type output struct {
	stream wire.Stream
	pipe   *os.File
	size   atomic.Int64
	head   []byte // for the coordinator, which gets it after the end and so cannot slow the program down
}

// openStreams returns the program's ends, which the caller closes also if it fails.
func (s *step) openStreams() (child [3]*os.File, _ error) {
	var failed [4]error
	s.stdout.stream, s.stderr.stream = wire.Stdout, wire.Stderr
	s.stdout.pipe, child[1], failed[1] = os.Pipe()
	s.stderr.pipe, child[2], failed[2] = os.Pipe()
	if s.peer != nil {
		child[0], s.stdin, failed[0] = os.Pipe()
	} else {
		child[0], s.stdin, failed[0] = memoryFile()
	}
	if s.limits.KeepStdout {
		s.kept, failed[3] = s.runner.kept.open(s.limits.ID, true)
	}
	return child, errors.Join(failed[:]...)
}

// memoryFile returns two descriptors of a new file that has no path.
func memoryFile() (_, _ *os.File, err error) {
	fd, err := unix.MemfdCreate("stdin", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, nil, err
	}
	second, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	return os.NewFile(uintptr(fd), "stdin"), os.NewFile(uintptr(second), "stdin"), err
}

func (s *step) addStdin(data []byte) error {
	if s.stdinSize+int64(len(data)) > maxStdin {
		return wire.Failf(wire.TooLarge, "stdin: an isolated step takes at most %d MiB", maxStdin>>20)
	}
	_, err := s.stdin.WriteAt(data, s.stdinSize)
	s.stdinSize += int64(len(data))
	return err
}

// sealStdin keeps the program from using that file as memory that is not its own.
func (s *step) sealStdin() error {
	if s.peer != nil {
		return nil
	}
	_, err := unix.FcntlInt(s.stdin.Fd(), unix.F_ADD_SEALS, unix.F_SEAL_WRITE|unix.F_SEAL_GROW|unix.F_SEAL_SHRINK|unix.F_SEAL_SEAL)
	return err
}

func (s *step) outputSize() int64 { return s.stdout.size.Load() + s.stderr.size.Load() }

// copyOutput reads a stream to its end, or to the step's limit, where the program then blocks until it is killed.
func (s *step) copyOutput(o *output, headSize int64) {
	headSize = min(cmp.Or(max(headSize, 0), link.MaxStepOutput), link.MaxStepOutput)
	var crossed *os.File
	if o.stream == wire.Stdout && s.peer != nil {
		crossed = s.peer.stdin
		defer func() { s.awaitEndOrDelay(); closeAll(s.peer.stdin) }()
	}
	for buffer := make([]byte, wire.MaxData); s.outputSize() <= s.limits.WriteLimit; {
		size := readPipe(o.pipe, buffer)
		if size <= 0 {
			return
		}
		offset := o.size.Add(int64(size)) - int64(size)
		data := buffer[:size-int(min(max(s.outputSize()-s.limits.WriteLimit, 0), int64(size)))]
		o.head = append(o.head, data[:min(int64(len(data)), headSize-int64(len(o.head)))]...)
		if o.stream == wire.Stdout && s.kept != nil && !s.keep(data, offset) {
			return
		}
		if crossed == nil {
			continue
		}
		if _, err := crossed.Write(data); err != nil {
			if crossed = nil; !s.awaitEndOrDelay() {
				closeAll(o.pipe)
			}
		}
	}
}

// readPipe waits for output. After stopStreams it only takes what is there.
func readPipe(pipe *os.File, buffer []byte) int {
	size, err := pipe.Read(buffer)
	if raw, closed := pipe.SyscallConn(); errors.Is(err, os.ErrDeadlineExceeded) && closed == nil {
		_ = raw.Control(func(fd uintptr) { size, _ = unix.Read(int(fd), buffer) })
	}
	return size
}

func (s *step) awaitEndOrDelay() (ended bool) {
	select {
	case <-s.ended:
		return true
	case <-time.After(closeDelay):
		return false
	}
}

func (s *step) keep(data []byte, offset int64) (kept bool) {
	err := s.kept.writeAt(data, offset)
	s.keeping.Lock()
	defer s.keeping.Unlock()
	s.keepErr = err
	return err == nil
}

// unkept returns why the program's stdout was too much to keep, if it was.
func (s *step) unkept() string {
	s.keeping.Lock()
	defer s.keeping.Unlock()
	if errors.Is(s.keepErr, errTooMuchKept) {
		return s.keepErr.Error()
	}
	return ""
}

// keepFailure returns why its stdout could not be kept, if that is the node's fault.
func (s *step) keepFailure() error {
	s.keeping.Lock()
	defer s.keeping.Unlock()
	if errors.Is(s.keepErr, errTooMuchKept) {
		return nil
	}
	return s.keepErr
}

// stopStreams ends all waiting for the program. Its own ends may outlive it, as when they are on their way through a socket.
func (s *step) stopStreams() {
	now := time.Now()
	_, _, _ = s.stdout.pipe.SetReadDeadline(now), s.stderr.pipe.SetReadDeadline(now), s.stdin.SetWriteDeadline(now) // some are closed
}

func (s *step) closeStreams() {
	closeAll(s.stdin, s.stdout.pipe, s.stderr.pipe)
	if s.kept != nil {
		closeAll(s.kept.file)
	}
}
