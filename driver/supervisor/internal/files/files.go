// Package files copies, deletes, lists and downloads, in a file system where a hostile user has been at work.
//
// It never lets the kernel follow a link. Root follows only the links that nobody else could have placed; at any other,
// the operation starts again with the rights of the unprivileged account, and so reaches nothing that the account
// could not. Nothing but regular files and directories is ever opened.
package files

import (
	"errors"
	"hash/maphash"
	"strings"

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
	turns    chan struct{}
	python   pythonDates
}

// New returns the file system in which relative paths start at workDir.
func New(workDir string, accounts *account.Database) *System {
	// Any change makes the overlay copy the directory up from the image, which the first copy would otherwise wait for.
	var stat unix.Stat_t
	if unix.Stat(workDir, &stat) == nil {
		_ = unix.Chmod(workDir, stat.Mode)
	}
	return &System{workDir, accounts, make(chan struct{}, MaxConcurrent), pythonDates{seed: maphash.MakeSeed()}}
}

// as runs work, which must not wait for the peer, with an account's rights to files.
func (s *System) as(who account.Account, work func() error) error {
	s.turns <- struct{}{}
	defer func() { <-s.turns }()
	return who.Assume(work)
}

// asRoot runs work on descriptors that are already open.
func (s *System) asRoot(work func() error) error { return s.as(account.Account{}, work) }

// at runs work on the place that a path names, and returns the account whose rights it had.
func (s *System) at(path string, privileged bool, how walk, work func(place) error) (account.Account, error) {
	if err := validatePath(path); err != nil {
		return account.Account{}, err
	}
	attempt := func(who account.Account) error {
		return s.as(who, func() error {
			how.wary = who.UID == 0
			found, err := how.resolve(s.absolute(path))
			if err != nil {
				return err
			}
			defer unix.Close(found.dir)
			return work(found)
		})
	}
	if privileged {
		if err := attempt(account.Account{}); !errors.Is(err, errPlanted) {
			return account.Account{}, err
		}
	}
	user := s.accounts.Current().User
	return user, attempt(user)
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
