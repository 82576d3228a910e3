package files

import (
	"errors"

	"golang.org/x/sys/unix"

	"nereus/shared/wire"
)

var errNotRegular = errors.New("not a regular file")

// Download sends a file as large as it was when opened.
func (s *System) Download(conn *wire.Conn, request wire.Download) error {
	var fd int
	var size int64
	_, err := s.atPath(request.Path, request.Privileged, walk{followLast: true}, func(target place) (err error) {
		fd, size, err = openRegular(target)
		return err
	})
	if err != nil {
		return badPath(request.Path, err)
	}
	defer unix.Close(fd)
	if err := conn.Queue(wire.FileInfo{Size: size}); err != nil {
		return err
	}
	if err := s.queueContent(conn, request.Path, fd, size); err != nil {
		return err
	}
	return conn.Send(wire.Done{})
}

// queueContent sends so many bytes of a file, but leaves the last frame queued.
func (s *System) queueContent(conn *wire.Conn, path string, fd int, size int64) error {
	buffer := make([]byte, min(size, wire.MaxData))
	for size > 0 {
		var n int
		err := s.asRoot(func() (err error) {
			if n, err = unix.Read(fd, buffer[:min(size, wire.MaxData)]); n == 0 {
				return errors.New("the file shrank during the download")
			}
			return err
		})
		if err != nil {
			return badPath(path, err)
		}
		conn.QueueData(buffer[:n])
		if size -= int64(n); size > 0 {
			if err := conn.Flush(); err != nil {
				return err
			}
		}
	}
	return nil
}

// openRegular opens nothing but a regular file. It checks the type first, because opening a FIFO would wake its writer,
// and again afterwards, because a program may have swapped the file.
func openRegular(target place) (fd int, size int64, err error) {
	stat, err := target.stat()
	switch {
	case err != nil:
		return -1, 0, err
	case isType(stat, unix.S_IFDIR):
		return -1, 0, unix.EISDIR
	case !isType(stat, unix.S_IFREG):
		return -1, 0, errNotRegular
	}
	if fd, err = target.open(unix.O_RDONLY, 0); err != nil {
		return -1, 0, err
	}
	if unix.Fstat(fd, &stat) != nil || !isType(stat, unix.S_IFREG) {
		_ = unix.Close(fd)
		return -1, 0, errNotRegular
	}
	return fd, stat.Size, nil
}
