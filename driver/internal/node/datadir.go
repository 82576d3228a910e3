package node

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/moby/sys/atomicwriter"
	"golang.org/x/sys/unix"

	"nereus/shared/retry"
)

// What the data folder holds beside the journal.
const (
	tokenFile     = "token"
	socketsDir    = "runners"
	occupantsDir  = "occupants"
	supervisorDir = "bin"
	blobsDir      = "blobs"
	snapshotsDir  = "snapshots"
)

// lockWait gives the previous driver time to finish shutting down.
const lockWait, lockPoll = 5 * time.Second, 10 * time.Millisecond

// bootIDVariable names a file to read in the place of the kernel's boot id, so that a test can simulate a reboot.
const bootIDVariable = "NEREUS_BOOT_ID_FILE"

// lockDataDir makes the folder this process's own until the returned file is closed.
func lockDataDir(dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	folder, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), lockWait)
	defer cancel()
	lock := func() error { return unix.Flock(int(folder.Fd()), unix.LOCK_EX|unix.LOCK_NB) }
	if err := (retry.Policy{First: lockPoll, Longest: lockPoll}).Do(ctx, func(error) bool { return true }, lock); err != nil {
		_ = folder.Close()
		return nil, fmt.Errorf("%s is in use by another driver; each Nomad client needs a folder of its own: %w", dir, err)
	}
	return folder, nil
}

// loadToken returns the node's token, which it makes at the first start.
func loadToken(dir string) (string, error) {
	path := filepath.Join(dir, tokenFile)
	content, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	if token := strings.TrimSpace(string(content)); token != "" {
		return token, nil
	}
	token := rand.Text()
	return token, atomicwriter.WriteFile(path, []byte(token+"\n"), 0o600)
}

func readBootID() (string, error) {
	id, err := os.ReadFile(cmp.Or(os.Getenv(bootIDVariable), "/proc/sys/kernel/random/boot_id"))
	return strings.TrimSpace(string(id)), err
}
