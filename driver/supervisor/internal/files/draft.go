package files

import (
	"fmt"
	"hash/maphash"
	"math/rand/v2"
	"time"

	"golang.org/x/sys/unix"

	"nereus/driver/supervisor/internal/account"
)

// draft is a file that is written under a hidden name, and takes its true one when it is whole.
type draft struct {
	path  string
	owner account.Account
	mode  uint32
	date  time.Time // zero is the time at which it is whole

	rights  account.Account
	target  place
	hidden  string
	fd      int
	size    int64
	content maphash.Hash
}

// open makes the hidden file, beside the place that it is to take.
func (d *draft) open(target place) (err error) {
	if d.target.dir, err = unix.FcntlInt(uintptr(target.dir), unix.F_DUPFD_CLOEXEC, 0); err != nil {
		return err
	}
	d.target.name, d.hidden = target.name, hiddenName()
	if d.fd, err = (place{target.dir, d.hidden}).open(unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, d.mode&fileMode); err != nil {
		_ = unix.Close(d.target.dir)
	}
	return err
}

// dateOf returns the draft's own date, or else the present time. For a Python source it may first wait for up to a second.
func (s *System) dateOf(d *draft) time.Time {
	if !d.date.IsZero() {
		return d.date
	}
	if !isPythonSource(d.target.name) {
		return now()
	}
	source := pythonSource{path: s.absolute(d.path), size: d.size, contentHash: d.content.Sum64()}
	_ = s.withRights(d.rights, func() (err error) {
		source.replaced, err = d.target.stat()
		return err // mostly, there is nothing to replace
	})
	return s.python.next(source)
}

// rename gives the draft its true name.
func (d *draft) rename() error { return d.target.replaceWith(place{d.target.dir, d.hidden}) }

func hiddenName() string { return fmt.Sprintf(".nereus-%016x", rand.Uint64()) }
