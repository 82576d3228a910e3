package oci

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"

	"nereus/driver/internal/payload"
)

// StepPlacement is what sets the sandbox of an isolated step apart from its runner's. All but the last two are host paths.
type StepPlacement struct {
	Root, Supervisor, SocketDir string
	// NetworkDir is where a runner with a network has the files for it, and Hosts takes their place.
	NetworkDir, Hosts string
	CgroupsPath       string
	// StackLimit is in bytes; 0 keeps the runner's.
	StackLimit int64
}

// ForStep changes a runner's configuration into that of a step, which so has the same confinement. It has only a loopback
// network of its own, through which it can leave nothing behind, nor reach its peer.
func ForStep(config *specs.Spec, at StepPlacement) {
	process, linux := config.Process, config.Linux
	config.Root.Path, linux.CgroupsPath = at.Root, at.CgroupsPath
	linux.Resources.Pids = nil // the program has a limit of its own, and must leave the supervisor its threads

	// A fork's files are hostile, so the runtime is spared a look at its working folder and its accounts.
	process.Args, process.Cwd = payload.StepCommand(process.Args, process.Cwd), "/"
	if !slices.ContainsFunc(process.Env, func(variable string) bool { return strings.HasPrefix(variable, "HOME=") }) {
		process.Env = append(process.Env, "HOME=/root")
	}
	stack := rlimit("stack", uint64(at.StackLimit), uint64(at.StackLimit))
	for i, limit := range process.Rlimits {
		if limit.Type == stack.Type && at.StackLimit > 0 {
			process.Rlimits[i] = stack
		}
	}

	for i := range linux.Namespaces {
		linux.Namespaces[i].Path = ""
	}
	maps.Copy(linux.Sysctl, loopbackSysctls)
	count := len(config.Mounts)
	config.Mounts = slices.DeleteFunc(config.Mounts, func(m specs.Mount) bool { return filepath.Dir(m.Source) == at.NetworkDir })
	if len(config.Mounts) < count {
		config.Mounts = append(config.Mounts, mount("/etc/hosts", "bind", at.Hosts, "rbind,rprivate,ro"))
	}
	for i, m := range config.Mounts {
		switch m.Destination {
		case payload.BinaryPath:
			config.Mounts[i].Source = at.Supervisor
		case payload.SocketDir:
			config.Mounts[i].Source = at.SocketDir
		}
	}
}
