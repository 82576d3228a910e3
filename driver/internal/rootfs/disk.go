package rootfs

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"nereus/driver/internal/disk"
)

const (
	diskFile = "disk.ext4"
	diskDir  = "disk"

	blockSize  = 4096
	sectorSize = 512
	// maxCapacity keeps the disk's file within what ext4 allows.
	maxCapacity = 4 << 40
	// spareFiles are for the folders of the overlay, and the file system's own.
	spareFiles = 64

	// The file system has no journal, since no runner outlasts a crash. Of its tables, only those in use are ever written.
	features        = "none,extent,flex_bg,sparse_super,sparse_super2,uninit_bg,dir_index,dir_nlink,filetype,ext_attr,large_file,huge_file,extra_isize"
	extendedOptions = "lazy_itable_init=1,nodiscard,num_backup_sb=0"
	// With discard, deleting a file gives its space back to the node. With nodelalloc, a file has its blocks as soon as it
	// is written, so the device's count of discards is exactly what was freed.
	mountOptions = "discard,nodelalloc,dioread_lock,noinit_itable,nobarrier,errors=remount-ro"

	ext4Settings = "/sys/fs/ext4"
)

// slotDisk is a mounted file system on a sparse file.
type slotDisk struct {
	dir      string // the slot's
	counters *counters
	// reservation is the setting for how many blocks no file may take, not even root's. It makes the ceiling.
	reservation string
	blocks      int64
	ceiling     atomic.Int64 // 0 until this driver has set it
}

// makeDisk makes and mounts a disk for runners with that limit. The slot must have none.
func makeDisk(dir string, limit int64) (*slotDisk, error) {
	mountPoint := filepath.Join(dir, diskDir)
	if err := os.MkdirAll(mountPoint, 0o700); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(filepath.Join(dir, diskFile), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if err := format(file, limit); err != nil {
		return nil, err
	}
	device, err := attachLoop(file)
	if err != nil {
		return nil, fmt.Errorf("attach a loop device: %w", err)
	}
	defer device.Close()
	const flags = unix.MS_NODEV | unix.MS_NOSUID
	// Reading every bitmap in advance, which kernels do since 5.13, would cost memory for the unused part of the disk.
	err = unix.Mount(device.Name(), mountPoint, "ext4", flags, mountOptions+",no_prefetch_block_bitmaps")
	if errors.Is(err, unix.EINVAL) {
		err = unix.Mount(device.Name(), mountPoint, "ext4", flags, mountOptions)
	}
	if err != nil {
		return nil, fmt.Errorf("mount ext4: %w", err)
	}
	if err := os.Remove(filepath.Join(mountPoint, "lost+found")); err != nil {
		return nil, err
	}
	return openDisk(dir)
}

// format gives a file an empty file system. That has an inode for each block within the limit, so only empty files use them up.
func format(file *os.File, limit int64) error {
	var node unix.Statfs_t
	if err := unix.Fstatfs(int(file.Fd()), &node); err != nil {
		return err
	}
	if most := min(int64(node.Blocks)*node.Bsize, maxCapacity); limit == 0 || limit > most {
		limit = most
	}
	tables := limit/8 + 8<<20
	if err := file.Truncate(disk.HighestCeiling(limit) + tables); err != nil {
		return err
	}
	program, err := exec.LookPath("mke2fs")
	if err != nil {
		program = "/sbin/mke2fs" // not every service has that folder in its PATH
	}
	// It gets the open file and not its name, which may be another file's if it outlives this driver.
	mkfs := exec.Command(program, "-q", "-F", "-t", "ext4", "-T", "default", "-O", features, "-E", extendedOptions, "-m", "0",
		"-b", strconv.Itoa(blockSize), "-I", "256", "-N", strconv.FormatInt(limit/blockSize+spareFiles, 10), descriptorPath(3))
	mkfs.ExtraFiles = []*os.File{file}
	if output, err := mkfs.CombinedOutput(); err != nil {
		return fmt.Errorf("run mke2fs of the package e2fsprogs: %w: %s", err, bytes.TrimSpace(output))
	}
	return nil
}

// openDisk fails unless the slot's disk is mounted.
func openDisk(dir string) (*slotDisk, error) {
	d := &slotDisk{dir: dir}
	var root unix.Stat_t
	var system unix.Statfs_t
	if !isMountPoint(d.root()) {
		return nil, errors.New("the slot's disk is not mounted")
	}
	if err := errors.Join(unix.Stat(d.root(), &root), unix.Statfs(d.root(), &system)); err != nil {
		return nil, err
	}
	device, err := filepath.EvalSymlinks(fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(root.Dev), unix.Minor(root.Dev)))
	if err != nil {
		return nil, err
	}
	d.blocks, d.reservation = int64(system.Blocks), filepath.Join(ext4Settings, filepath.Base(device), "reserved_clusters")
	if d.counters, err = openCounters(filepath.Base(device)); err != nil {
		return nil, err
	}
	return d, nil
}

func (d *slotDisk) root() string { return filepath.Join(d.dir, diskDir) }

func (d *slotDisk) usage() (disk.Usage, error) {
	var system unix.Statfs_t
	if err := unix.Statfs(d.root(), &system); err != nil {
		return disk.Usage{}, err
	}
	// Bytes that are deleted just now then count twice, and not never.
	freed, err := d.counters.freed()
	return disk.Usage{
		Bytes: int64(system.Blocks-system.Bfree) * blockSize, Room: int64(system.Bavail) * blockSize, Freed: freed,
		MaxFiles: int64(system.Files), FreeFiles: int64(system.Ffree),
	}, err
}

func (d *slotDisk) setCeiling(bytes int64) error {
	bytes = min(max(bytes, blockSize), d.blocks*blockSize)
	if d.ceiling.Load() == bytes {
		return nil
	}
	if err := os.WriteFile(d.reservation, strconv.AppendInt(nil, d.blocks-bytes/blockSize, 10), 0); err != nil {
		return fmt.Errorf("limit the slot's disk: %w", err)
	}
	d.ceiling.Store(bytes)
	return nil
}

func (d *slotDisk) stored() int64 {
	var file unix.Stat_t
	_ = unix.Stat(filepath.Join(d.dir, diskFile), &file) // zero errs on the safe side
	return file.Blocks * sectorSize
}
