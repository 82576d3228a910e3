package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"nereus/e2e/internal/images"
	"nereus/e2e/internal/install"
	"nereus/e2e/internal/sandbox"
)

const (
	rootVariable   = "NEREUS_CLUSTER_ROOT"
	nomadVariable  = "NEREUS_CLUSTER_NOMAD"
	engineVariable = "NEREUS_CLUSTER_ENGINE"
)

// Root is the repository's top folder.
func Root() string { return os.Getenv(rootVariable) }

// Binary is the path of a program that `make build` writes.
func Binary(name string) string { return filepath.Join(Root(), "bin", name) }

// NomadProgram is the path of the Nomad in use.
func NomadProgram() string { return os.Getenv(nomadVariable) }

// Prepared returns the variables with which another program that calls [Enter] builds and installs nothing again.
func Prepared() []string {
	return append(cleanEnv(), rootVariable+"="+Root(), nomadVariable+"="+NomadProgram())
}

// Setup says what a program needs before it starts a cluster.
type Setup struct {
	Targets     []string // of make, beyond the usual binaries
	UsersEngine bool     // use the machine's Docker engine if one runs, in place of a private one
	// Builds make what is needed besides the usual images. They run as root, and before the sandbox cuts off the network.
	Builds []func() error
}

// Enter builds and installs what a cluster needs, and runs this program again, as root and in a sandbox. It returns
// only there.
func Enter(setup Setup) {
	if sandbox.Inside() {
		return
	}
	code, err := launch(setup)
	if err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		code = 1
	}
	os.Exit(code)
}

func launch(setup Setup) (int, error) {
	// Building comes before sudo, so that root owns nothing in the user's folders.
	if prepared := Root() != ""; !prepared {
		if err := prepare(setup.Targets); err != nil {
			return 0, err
		}
	}
	if os.Geteuid() != 0 {
		return becomeRoot()
	}
	if err := images.Build(); err != nil {
		return 0, err
	}
	for _, build := range setup.Builds {
		if err := build(); err != nil {
			return 0, err
		}
	}
	var engine string
	if setup.UsersEngine {
		engine = runningEngine()
	}
	return sandbox.Run(sandbox.Spec{
		Args: os.Args[1:], Env: []string{engineVariable + "=" + engine}, Stdout: os.Stdout, Stderr: os.Stderr, Open: engine != "",
	})
}

// runningEngine returns the address of the machine's Docker engine, or nothing if none answers.
func runningEngine() string {
	address := cmp.Or(os.Getenv("DOCKER_HOST"), "unix:///var/run/docker.sock")
	if socket, local := strings.CutPrefix(address, "unix://"); local && dial("unix", socket) == nil {
		return address
	}
	return ""
}

func becomeRoot() (int, error) {
	if _, err := exec.LookPath("sudo"); err != nil {
		return 0, errors.New("a cluster needs root, for Docker, Nomad's client and its namespaces, and there is no sudo: run this as root")
	}
	program, err := os.Executable()
	if err != nil {
		return 0, err
	}
	modules, err := install.Output(exec.Command("go", "env", "GOMODCACHE"))
	if err != nil {
		return 0, err
	}
	kept := []string{"DOCKER_HOST"}
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "NEREUS_") || strings.HasSuffix(strings.ToUpper(name), "_PROXY") {
			kept = append(kept, name)
		}
	}
	install.Say("A cluster needs root, for Docker, Nomad's client and its namespaces: going on with sudo")
	args := []string{"--preserve-env=" + strings.Join(kept, ","), "env", "PATH=" + os.Getenv("PATH") + ":/usr/sbin:/sbin", "GOMODCACHE=" + modules, program}
	cmd := exec.Command("sudo", append(args, os.Args[1:]...)...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	return sandbox.Supervise(cmd)
}

// prepare builds the binaries and finds Nomad, and leaves their places in the environment.
func prepare(targets []string) error {
	module, err := install.Output(exec.Command("go", "env", "GOMOD"))
	if err != nil {
		return err
	}
	root := filepath.Dir(module)
	err = install.Locked(filepath.Join(root, ".cache", "build.lock"), func() error {
		build := exec.Command("make", append([]string{"--silent", "-C", root, "cluster-packages", "build"}, targets...)...)
		build.Stdout, build.Stderr = os.Stderr, os.Stderr
		return build.Run()
	})
	if err != nil {
		return fmt.Errorf("build: %w", err)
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
