package files

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// OpenStdin opens a regular file for a program to read, as Download would. The caller closes the descriptor.
func (s *System) OpenStdin(path string, privileged bool) (fd int, err error) {
	_, err = s.atPath(path, privileged, walk{followLast: true}, func(target place) (err error) {
		fd, _, err = openRegular(target)
		return err
	})
	if err != nil {
		return -1, fmt.Errorf("stdinFile %.300s: %w", path, err)
	}
	_ = unix.SetNonblock(fd, false) // cannot fail on an open file
	return fd, nil
}
