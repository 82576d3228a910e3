package cluster

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"nereus/e2e/internal/images"
	"nereus/e2e/internal/install"
	"nereus/e2e/internal/sandbox"
)

const (
	rootVariable  = "NEREUS_CLUSTER_ROOT"
	nomadVariable = "NEREUS_CLUSTER_NOMAD"
)

// Root is the repository's top folder.
func Root() string { return os.Getenv(rootVariable) }

// Binary is the path of a program that `make build` writes.
func Binary(name string) string { return filepath.Join(Root(), "bin", name) }

// NomadProgram is the path of the Nomad in use.
func NomadProgram() string { return os.Getenv(nomadVariable) }

// Enter builds and installs what a cluster needs, and runs this program again in a sandbox. It returns only there.
// The make targets are built besides the usual binaries.
func Enter(targets ...string) {
	if sandbox.Inside() {
		return
	}
	code, err := launch(targets)
	if err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		code = 1
	}
	os.Exit(code)
}

func launch(targets []string) (int, error) {
	if os.Geteuid() != 0 {
		return 0, errors.New("a cluster needs root, for its Docker engine and its namespaces")
	}
	if err := prepare(targets); err != nil {
		return 0, err
	}
	if err := images.Build(); err != nil {
		return 0, err
	}
	return sandbox.Run(sandbox.Spec{Args: os.Args[1:], Stdout: os.Stdout, Stderr: os.Stderr})
}

// prepare builds the binaries and finds Nomad, and leaves their places in the environment.
func prepare(targets []string) error {
	module, err := install.Output(exec.Command("go", "env", "GOMOD"))
	if err != nil {
		return err
	}
	root := filepath.Dir(module)
	err = install.Locked(filepath.Join(root, ".cache", "build.lock"), func() error {
		return install.Run("make", append([]string{"-C", root, "build"}, targets...)...)
	})
	if err != nil {
		return err
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return err
	}
	program, err := install.Nomad{Version: os.Getenv("NEREUS_NOMAD_VERSION"), CacheDir: filepath.Join(cache, "nereus"), Releases: install.Releases}.Path()
	if err != nil {
		return err
	}
	return errors.Join(os.Setenv(rootVariable, root), os.Setenv(nomadVariable, program))
}
