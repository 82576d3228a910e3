// Package payload carries the supervisor inside the driver's file, and says how a container mounts and starts it.
package payload

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/moby/sys/atomicwriter"
)

//go:embed bin
var embedded embed.FS

const (
	embeddedPath = "bin/supervisor"
	// installedMode lets only root run the file, so no program in a runner can.
	installedMode = 0o500
)

// ErrNotBuilt means that the driver was compiled before the supervisor.
var ErrNotBuilt = errors.New("this driver was built without its supervisor: build it with `make build`")

// Install puts the supervisor into a host folder and returns its path. The name follows the content, so an upgrade
// leaves the file of running containers alone. It reads the whole file: call it once, not for each runner.
func Install(dir string) (string, error) { return install(embedded, dir) }

func install(source fs.FS, dir string) (string, error) {
	want, err := digest(source, embeddedPath)
	if err != nil {
		return "", ErrNotBuilt
	}
	name := fmt.Sprintf("supervisor-%x", want[:8])
	path := filepath.Join(dir, name)
	if have, err := digest(os.DirFS(dir), name); err == nil && bytes.Equal(have, want) {
		return path, nil
	}
	if err := write(source, embeddedPath, path); err != nil {
		return "", fmt.Errorf("install the supervisor in %s: %w", dir, err)
	}
	return path, nil
}

// copying keeps a second copy, which is the host's root's at first, from replacing one that a container is about to run.
var copying sync.Mutex

// OwnedBy returns the installed file for containers whose root is that user of the host. Only its owner can run the file, so
// under Docker's userns-remap that is a copy.
func OwnedBy(uid int, installed string) (string, error) {
	if uid == 0 {
		return installed, nil
	}
	copying.Lock()
	defer copying.Unlock()
	path := fmt.Sprintf("%s-of-%d", installed, uid)
	if _, err := os.Stat(path); err != nil {
		if err := write(os.DirFS(filepath.Dir(installed)), filepath.Base(installed), path); err != nil {
			return "", fmt.Errorf("copy the supervisor for the remapped root: %w", err)
		}
	}
	return path, os.Chown(path, uid, -1) // each time, since the driver that made the copy may have ended just before this
}

func digest(source fs.FS, name string) ([]byte, error) {
	file, err := source.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	hash := sha256.New()
	_, err = io.Copy(hash, file)
	return hash.Sum(nil), err
}

func write(source fs.FS, name, path string) error {
	content, err := fs.ReadFile(source, name)
	if err := errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o700)); err != nil {
		return err
	}
	return atomicwriter.WriteFile(path, content, installedMode)
}
