// Package fdio reads and writes non-blocking descriptors with raw system calls, of which Go's scheduler is not told.
//
// When an ordinary system call is slow, the scheduler starts another thread. Under a fork bomb every call is slow and
// no thread can be started, which aborts the process. An ordinary call also wakes the runtime's monitor thread, which
// costs more than relaying a keystroke.
package fdio

import (
	"io"
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// While one goroutine reads without pause, only the monitor thread polls the other descriptors, and raw calls do not
// wake it. So after maxRawReads reads in a row, one ordinary system call is made.
const maxRawReads = 64

// File is a non-blocking descriptor. One goroutine may read while another writes.
type File struct {
	file     *os.File
	raw      syscall.RawConn
	fd       int
	rawReads int // since the descriptor was last empty
}

// New takes over a non-blocking descriptor.
func New(fd int) *File {
	file := os.NewFile(uintptr(fd), "")
	raw, _ := file.SyscallConn() // fails only for a nil file
	return &File{file: file, raw: raw, fd: fd}
}

// Close closes the descriptor and interrupts those who wait on it.
func (f *File) Close() error { return f.file.Close() }

// Control calls use with the descriptor, unless it is closed.
func (f *File) Control(use func(fd int) error) error {
	var result error
	if err := f.raw.Control(func(fd uintptr) { result = use(int(fd)) }); err != nil {
		return err
	}
	return result
}

// ExpireIn fails all reads and writes from that time on.
func (f *File) ExpireIn(d time.Duration) { _ = f.file.SetDeadline(time.Now().Add(d)) }

// ExpireWrites fails all writes, those under way too.
func (f *File) ExpireWrites() { _ = f.file.SetWriteDeadline(time.Unix(1, 0)) }

// CloseWrite lets the peer of a socket read to the end.
func (f *File) CloseWrite() {
	_ = f.Control(func(fd int) error { return unix.Shutdown(fd, unix.SHUT_WR) })
}

// TryRead returns what there is to read, which may be nothing. The caller must rule out a concurrent Close or read.
func (f *File) TryRead(p []byte) (int, error) {
	if f.rawReads++; f.rawReads%maxRawReads == 0 {
		_, _, _ = unix.Syscall(unix.SYS_GETPID, 0, 0, 0)
	}
	n, errno := transfer(unix.SYS_READ, f.fd, p)
	switch {
	case errno == unix.EAGAIN:
		f.rawReads = 0
		return 0, nil
	case errno != 0:
		return 0, errno
	case n == 0:
		return 0, io.EOF
	}
	return n, nil
}

// WhenReadable calls done now and whenever more has arrived, until it returns true. Before done returns false, TryRead
// must have found nothing.
func (f *File) WhenReadable(done func() bool) error {
	return f.raw.Read(func(uintptr) bool { return done() })
}

func (f *File) Read(p []byte) (n int, err error) {
	if len(p) == 0 {
		return 0, nil
	}
	if waitErr := f.WhenReadable(func() bool {
		n, err = f.TryRead(p)
		return n > 0 || err != nil
	}); waitErr != nil {
		return 0, waitErr
	}
	return n, err
}

func (f *File) Write(p []byte) (written int, err error) {
	if waitErr := f.raw.Write(func(uintptr) bool {
		for written < len(p) {
			n, errno := transfer(unix.SYS_WRITE, f.fd, p[written:])
			if errno == unix.EAGAIN {
				return false
			}
			if errno != 0 {
				err = errno
				break
			}
			written += n
		}
		return true
	}); waitErr != nil {
		return written, waitErr
	}
	return written, err
}

func transfer(trap uintptr, fd int, p []byte) (int, unix.Errno) {
	for {
		n, _, errno := unix.RawSyscall(trap, uintptr(fd), uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)))
		if errno != unix.EINTR {
			return int(n), errno
		}
	}
}
