// Package files copies, deletes, lists, downloads and archives files where a hostile user has been at work.
//
// It never lets the kernel follow a link. Root follows only the links that nobody else could have placed; at any other,
// the operation starts again with the rights of the unprivileged account, and so reaches nothing that the account
// could not. Nothing but regular files and directories is ever opened.
package files

import (
	"errors"
	"hash/maphash"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"nereus/driver/supervisor/internal/account"
	"nereus/shared/wire"
)

// MaxConcurrent is how many operations may be in the kernel at once. Each takes a thread.
const MaxConcurrent = 2

// System is a runner's file system.
type System struct {
	workDir  string
	accounts *account.Database
	threads  chan struct{} // has one element for each operation that is in the kernel
	python   pythonDates
	// adding is held while a path's directories are made, so that a new one stays empty until it has its owner.
	adding sync.Mutex
}

// New returns the file system in which relative paths start at workDir.
func New(workDir string, accounts *account.Database) *System {
	// The first change in a directory makes the overlay copy it up from the image. Doing that now spares the first
	// upload the wait.
	var stat unix.Stat_t
	if unix.Stat(workDir, &stat) == nil {
		_ = unix.Chmod(workDir, stat.Mode)
	}
	return &System{workDir: workDir, accounts: accounts, threads: make(chan struct{}, MaxConcurrent), python: pythonDates{seed: maphash.MakeSeed()}}
}

// Reenter serves a wire.Reenter. Programs inherit the working directory, so a link there could start them in a folder that they
// cannot reach. They start in the root instead, as they do if the directory was deleted.
func (s *System) Reenter(conn *wire.Conn) error {
	dir, err := unix.Openat2(unix.AT_FDCWD, s.workDir, &unix.OpenHow{
		Flags: unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS,
	})
	if err == nil {
		err = errors.Join(unix.Fchdir(dir), unix.Close(dir))
	} else {
		err = unix.Chdir("/")
	}
	if err != nil {
		return err
	}
	return conn.Send(wire.Done{})
}

// withRights runs work with an account's rights to files. The work must not wait for the peer, since it holds one of
// few threads.
func (s *System) withRights(who account.Account, work func() error) error {
	s.threads <- struct{}{}
	defer func() { <-s.threads }()
	return who.Assume(work)
}

// asRoot runs work on descriptors that are already open.
func (s *System) asRoot(work func() error) error { return s.withRights(account.Account{}, work) }

// atPath runs work on the place that a path names, and returns the account whose rights it had. A privileged operation
// that meets a link which the user could have placed starts again as the user.
func (s *System) atPath(path string, privileged bool, how walk, work func(place) error) (account.Account, error) {
	if err := validatePath(path); err != nil {
		return account.Account{}, err
	}
	if how.makeParents {
		s.adding.Lock()
		defer s.adding.Unlock()
	}
	attempt := func(who account.Account) error {
		return s.withRights(who, func() error {
			how.refuseUserLinks = who.UID == 0
			found, err := how.resolve(s.absolute(path))
			if err != nil {
				return err
			}
			defer unix.Close(found.dir)
			return work(found)
		})
	}
	if privileged {
		if err := attempt(account.Account{}); !errors.Is(err, errUserLink) {
			return account.Account{}, err
		}
	}
	user := s.accounts.Current().User
	return user, attempt(user)
}

// owner returns the account to which a copy belongs.
func (s *System) owner(forUser bool) account.Account {
	if forUser {
		return s.accounts.Current().User
	}
	return account.Account{}
}

func (s *System) absolute(path string) string {
	if strings.HasPrefix(path, "/") {
		return path
	}
	return s.workDir + "/" + path
}

func validatePath(path string) error {
	switch {
	case path == "":
		return errors.New("the path is empty")
	case len(path) > wire.MaxPathLength:
		return unix.ENAMETOOLONG
	case strings.IndexByte(path, 0) >= 0:
		return errors.New("the path holds a zero byte")
	}
	return nil
}

func badPath(path string, err error) error {
	return wire.Failf(wire.BadPath, "%.300s: %v", path, err)
}
