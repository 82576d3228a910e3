package account

import (
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

const maxFileSize = 1 << 20

// Database follows the account files, which a privileged program may change.
type Database struct {
	passwd, group string
	userName      string

	mu       sync.Mutex
	table    *Table     // guarded by mu
	versions [2]version // guarded by mu
}

// version changes whenever a file is written or replaced.
type version struct {
	inode   uint64
	size    int64
	changed unix.Timespec
}

// NewDatabase reads the files in a folder, which is /etc outside tests.
func NewDatabase(dir, userName string) *Database {
	d := &Database{passwd: dir + "/passwd", group: dir + "/group", userName: userName}
	d.Current()
	return d
}

// Current returns the accounts as they are now.
func (d *Database) Current() *Table {
	d.mu.Lock()
	defer d.mu.Unlock()
	if now := [2]version{versionOf(d.passwd), versionOf(d.group)}; d.table == nil || now != d.versions {
		d.table, d.versions = Parse(contentOf(d.passwd), contentOf(d.group), d.userName), now
	}
	return d.table
}

func versionOf(path string) version {
	var stat unix.Stat_t
	_ = unix.Stat(path, &stat) // a missing file has the zero version
	return version{stat.Ino, stat.Size, stat.Ctim}
}

// contentOf is empty for anything but a regular file.
func contentOf(path string) string {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if err != nil {
		return ""
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	content, _ := io.ReadAll(io.LimitReader(file, maxFileSize))
	return string(content)
}
