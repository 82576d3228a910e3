package files

import (
	"hash/maphash"
	"path"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// pythonDates chooses the dates of Python source files.
//
// Python reuses a module's cached bytecode while the source has the same size and the same date in whole seconds. So if
// "x=1" is copied at 10:00:00.1 and imported, and "x=2" is copied at 10:00:00.6, the next import still gives 1. A date
// in the future would make `make` warn, and one in the past would keep it from rebuilding. So such a copy waits for the
// next second.
type pythonDates struct {
	seed maphash.Seed

	mu     sync.Mutex
	second int64
	// copies are those dated in that second, by a hash of path and size. They count even once they are deleted or
	// replaced, because their bytecode may remain.
	copies map[uint64]datedCopy
}

type datedCopy struct {
	contentHash uint64
	date        unix.Timespec
}

// pythonSource is a file that is about to take its place.
type pythonSource struct {
	path        string // absolute
	size        int64
	contentHash uint64
	replaced    unix.Stat_t // zero if nothing has its name
}

func isPythonSource(name string) bool { return path.Ext(name) == ".py" }

// next returns the present time, as soon as Python can tell a source with that date from its earlier versions.
func (p *pythonDates) next(source pythonSource) time.Time {
	for {
		date, ok := p.claim(source, now)
		if ok {
			return date
		}
		time.Sleep(time.Until(date.Truncate(time.Second).Add(time.Second)))
	}
}

// claim reads the clock, and records the source under that date unless it could be taken for an earlier version.
func (p *pythonDates) claim(source pythonSource, clock func() time.Time) (date time.Time, ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if date = clock(); date.Unix() != p.second {
		p.second, p.copies = date.Unix(), map[uint64]datedCopy{}
	}
	type version struct {
		path string
		size int64
	}
	key := maphash.Comparable(p.seed, version{path.Clean(source.path), source.size})
	earlier, copied := p.copies[key]
	likeAnEarlierCopy := copied && earlier.contentHash != source.contentHash
	// The replaced file may have been written by a program, or copied under another path. Its content is then unknown.
	replaced := source.replaced
	likeAnUnknownFile := replaced.Size == source.size && replaced.Mtim.Sec == p.second && replaced.Mtim != earlier.date
	if likeAnEarlierCopy || likeAnUnknownFile {
		return date, false
	}
	p.copies[key] = datedCopy{source.contentHash, unix.NsecToTimespec(date.UnixNano())}
	return date, true
}

// now is the date of a copy. The kernel's own date for a new file lags by some milliseconds, so it might equal that of
// a build product which was made before. Nanoseconds are left out, since Python could round them up to the next second.
func now() time.Time { return time.Now().Truncate(time.Microsecond) }

// setDate sets the access and modification time of an open file. Package unix can do so only by way of a path.
func setDate(fd int, date time.Time) error {
	spec, _ := unix.TimeToTimespec(date) // every date fits 64 bits
	times := [2]unix.Timespec{spec, spec}
	if _, _, errno := unix.Syscall6(unix.SYS_UTIMENSAT, uintptr(fd), 0, uintptr(unsafe.Pointer(&times)), 0, 0, 0); errno != 0 {
		return errno
	}
	return nil
}
