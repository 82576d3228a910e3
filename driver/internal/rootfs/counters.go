package rootfs

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// discardedSectorsField is the place of that count in a block device's statistics.
const discardedSectorsField = 13

var errDamaged = errors.New("the node's disk was full or broken, and lost some of the runner's files")

// counters are what the kernel records of one slot's disk. They stay open, so that reading each takes one system call.
type counters struct {
	device, statistics *os.File // the loop device, and its statistics
	errors, warnings   *os.File // ext4's counts
	damaged            atomic.Bool
}

// openCounters takes the name of a loop device, such as loop0.
func openCounters(device string) (_ *counters, err error) {
	open := func(path ...string) *os.File {
		file, failed := os.Open(filepath.Join(path...))
		err = errors.Join(err, failed)
		return file
	}
	c := &counters{
		device: open("/dev", device), statistics: open("/sys/block", device, "stat"),
		errors: open(ext4Settings, device, "errors_count"), warnings: open(ext4Settings, device, "warning_count"),
	}
	if err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

func (c *counters) close() {
	for _, file := range []*os.File{c.device, c.statistics, c.errors, c.warnings} {
		_ = file.Close()
	}
}

func (c *counters) freed() (int64, error) {
	sectors, err := readField(c.statistics, discardedSectorsField)
	return sectors * sectorSize, err
}

// damage says whether a write to the disk's file has ever failed. That happens long after the program's own write, when
// others have filled the node's disk. ext4 warns if it was a file's content. If it was one of its tables, only the device
// knows, until the next change makes ext4 count an error and turn read-only.
func (c *counters) damage() error {
	const beyondTheEnd = 1 << 60 // so that the call waits for nothing; it reports each failure once
	err := withDescriptor(c.device, func(fd int) error { return unix.SyncFileRange(fd, beyondTheEnd, 1, unix.SYNC_FILE_RANGE_WAIT_BEFORE) })
	failures, _ := readField(c.errors, 0) // these fail only when the disk is being removed
	warnings, _ := readField(c.warnings, 0)
	if errors.Is(err, unix.EIO) || errors.Is(err, unix.ENOSPC) || failures+warnings > 0 {
		c.damaged.Store(true)
	}
	if c.damaged.Load() {
		return errDamaged
	}
	return nil
}

func readField(file *os.File, index int) (int64, error) {
	var buffer [512]byte
	var length int
	// File.ReadAt would call again to find the end.
	err := withDescriptor(file, func(fd int) (err error) {
		length, err = unix.Pread(fd, buffer[:], 0)
		return err
	})
	if err != nil {
		return 0, err
	}
	fields := bytes.Fields(buffer[:length])
	if index >= len(fields) {
		return 0, fmt.Errorf("%s has no field %d", file.Name(), index+1)
	}
	return strconv.ParseInt(string(fields[index]), 10, 64)
}

// withDescriptor keeps a file from being closed during a call.
func withDescriptor(file *os.File, call func(fd int) error) error {
	raw, err := file.SyscallConn()
	if err != nil {
		return err
	}
	if closed := raw.Control(func(fd uintptr) { err = call(int(fd)) }); closed != nil {
		return closed
	}
	return err
}
