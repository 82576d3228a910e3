package files

import (
	"errors"
	"fmt"
	"hash/maphash"
	"math/rand/v2"
	"time"

	"golang.org/x/sys/unix"

	"nereus/driver/supervisor/internal/account"
)

// draft is a file that is written under a hidden name, and takes its true one when it is whole.
type draft struct {
	path    string
	rights  account.Account
	target  place
	hidden  string
	fd      int
	size    int64
	content maphash.Hash
}

func (s *System) newDraft(path string) (*draft, error) {
	d := &draft{path: path, hidden: hiddenName()}
	d.content.SetSeed(s.python.seed)
	var err error
	d.rights, err = s.atPath(path, true, walk{makeParents: true}, func(target place) (err error) {
		if d.target.dir, err = unix.FcntlInt(uintptr(target.dir), unix.F_DUPFD_CLOEXEC, 0); err != nil {
			return err
		}
		d.target.name = target.name
		if d.fd, err = (place{target.dir, d.hidden}).open(unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, fileMode); err != nil {
			_ = unix.Close(d.target.dir)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return d, nil
}

// dateOf returns the present time. For a Python source it may first wait for up to a second.
func (s *System) dateOf(d *draft) time.Time {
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

// rename gives the draft its true name, in place of any file, link or empty directory.
func (d *draft) rename() error {
	dir := d.target.dir
	err := unix.Renameat(dir, d.hidden, dir, d.target.name)
	if errors.Is(err, unix.EISDIR) && unix.Unlinkat(dir, d.target.name, unix.AT_REMOVEDIR) == nil {
		return unix.Renameat(dir, d.hidden, dir, d.target.name)
	}
	return err
}

func hiddenName() string { return fmt.Sprintf(".nereus-%016x", rand.Uint64()) }
