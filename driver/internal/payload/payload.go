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
	if err := write(source, path); err != nil {
		return "", fmt.Errorf("install the supervisor in %s: %w", dir, err)
	}
	return path, nil
}

func digest(source fs.FS, name string) ([]byte, error) {
	hash := sha256.New()
	err := copyFile(hash, source, name)
	return hash.Sum(nil), err
}

func write(source fs.FS, path string) error {
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(dir, ".supervisor-")
	if err != nil {
		return err
	}
	err = errors.Join(copyFile(file, source, embeddedPath), file.Chmod(installedMode), file.Sync(), file.Close())
	if err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(file.Name()))
	}
	return nil
}

func copyFile(to io.Writer, source fs.FS, name string) error {
	file, err := source.Open(name)
	if err != nil {
		return err
	}
	_, err = io.Copy(to, file)
	return errors.Join(err, file.Close())
}
