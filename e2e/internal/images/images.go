// Package images makes the container images of tests and demo from Debian's packages, so that no registry is needed.
package images

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"nereus/e2e/internal/install"
)

// The images' names. Each image has the account `user` and the working directory /workspace.
const (
	Debian  = "nereus-local/debian:1"
	Busybox = "nereus-local/busybox:1"
	NoShell = "nereus-local/noshell:1"
	Pause   = "nereus-local/pause:1"
)

// CacheDir holds what is made once per machine. Its number rises when a recipe changes.
const CacheDir = "/var/cache/nereus-local/3"

// ArchiveDir holds the images as tar files.
const ArchiveDir = CacheDir + "/archives"

var debianArchive = filepath.Join(ArchiveDir, "debian.tar")

// ballast is what Debian installs and no test needs.
var ballast = []string{"var/cache/apt", "var/lib/apt/lists", "usr/share/doc", "usr/share/man", "usr/share/locale", "usr/share/info"}

type recipe struct {
	name, archive, command string
	fill                   func(root string) error
}

var recipes = []recipe{
	{Debian, debianArchive, `["/bin/bash"]`, fillDebian},
	{Busybox, filepath.Join(ArchiveDir, "busybox.tar"), `["/bin/sh"]`, fillBusybox},
	{Pause, filepath.Join(ArchiveDir, "pause.tar"), `["/bin/sleep", "2147483647"]`, fillBusybox},
	{NoShell, filepath.Join(ArchiveDir, "noshell.tar"), `["/absent"]`, fillAccounts},
}

// Build makes the images' archives, unless they are cached. It needs root and a Debian mirror.
func Build() error {
	return install.Once(ArchiveDir, func() error {
		install.Say("Building the container images from Debian's packages into %s (once, a minute or two)", CacheDir)
		for _, r := range recipes {
			if err := r.build(); err != nil {
				return fmt.Errorf("build image %s: %w", r.name, err)
			}
		}
		return nil
	})
}

// Import gives the images that it lacks to the engine behind docker, which runs Docker's command line.
func Import(docker func(args ...string) (string, error)) error {
	for _, r := range recipes {
		if err := r.importInto(docker); err != nil {
			return err
		}
	}
	return nil
}

func (r recipe) importInto(docker func(args ...string) (string, error)) error {
	if _, err := docker("image", "inspect", r.name); err == nil {
		return nil
	}
	_, err := docker("import", "--change", "WORKDIR /workspace", "--change", "CMD "+r.command, r.archive, r.name)
	return err
}

func (r recipe) build() error {
	root := filepath.Join(filepath.Dir(r.archive), "root")
	if err := os.MkdirAll(root, 0o755); err != nil {
		return err
	}
	if err := r.fill(root); err != nil {
		return err
	}
	return errors.Join(
		install.Run("install", "-d", "-m", "1777", root+"/workspace", root+"/tmp"),
		install.Run("tar", "--numeric-owner", "-C", root, "-cf", r.archive, "."),
		os.RemoveAll(root),
	)
}

func fillDebian(root string) error {
	const packages = "python3,python3-pytest,git,patch,procps,make,tcc,libc6-dev,busybox-static"
	// In a mount namespace, so that an interrupted run leaves no /proc mounted in the cache.
	err := install.Run("unshare", "--mount", "debootstrap", "--variant=minbase", "--include="+packages, "bookworm", root)
	if err != nil {
		return err
	}
	if err := removeAll(root, ballast); err != nil {
		return err
	}
	return install.Run("chroot", root, "/usr/sbin/useradd", "--create-home", "--uid", "1000", "--shell", "/bin/bash", "user")
}

func removeAll(root string, patterns []string) (err error) {
	for _, pattern := range patterns {
		matches, globErr := filepath.Glob(filepath.Join(root, pattern))
		err = errors.Join(err, globErr)
		for _, match := range matches {
			err = errors.Join(err, os.RemoveAll(match))
		}
	}
	return err
}

// fillBusybox takes the static program out of the Debian image, since the machine's own may be linked dynamically.
func fillBusybox(root string) error {
	return errors.Join(
		install.Run("tar", "-C", root, "--strip-components=2", "-xf", debianArchive, "./usr/bin/busybox"),
		install.Run("chroot", root, "/bin/busybox", "--install", "-s", "/bin"),
		fillAccounts(root),
	)
}

func fillAccounts(root string) error {
	return errors.Join(
		os.MkdirAll(root+"/etc", 0o755),
		os.WriteFile(root+"/etc/passwd", []byte("root:x:0:0::/:/bin/sh\nuser:x:1000:1000::/workspace:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n"), 0o644),
		os.WriteFile(root+"/etc/group", []byte("root:x:0:\nuser:x:1000:\nnogroup:x:65534:\n"), 0o644),
	)
}
