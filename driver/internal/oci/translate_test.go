package oci

import (
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/stretchr/testify/require"

	"nereus/driver/internal/config"
	"nereus/driver/internal/engine"
	"nereus/driver/internal/spec"
)

// e2e/hostile compares real runners of both sandboxes. These tests cover engines that are set up otherwise than its own.

func runner(t *testing.T, cfg config.Task) engine.Spec {
	t.Helper()
	cfg.Runner = &config.Runner{}
	task := spec.Task{Config: cfg, Resources: spec.Resources{MemoryMB: 32, MemoryMaxMB: 128, CPUShares: 20, NodeShare: 0.25, Cpuset: "1"}}
	c, err := spec.Build(task, spec.Placement{}, spec.Node{Config: config.DefaultPlugin(), Cores: 2})
	require.NoError(t, err)
	return c.Spec
}

func someDefaults() Defaults {
	return Defaults{Rlimits: []specs.POSIXRlimit{rlimit("core", 1, 2), rlimit("nofile", 3, 4), rlimit("stack", 5, 6)}}
}

func translate(t *testing.T, cfg config.Task, defaults Defaults, at Placement) *specs.Spec {
	t.Helper()
	result, err := Translate(runner(t, cfg), defaults, at)
	require.NoError(t, err)
	return result
}

func TestTheEnginesDefaultsApply(t *testing.T) {
	defaults := someDefaults()
	require.NotContains(t, translate(t, config.Task{}, defaults, Placement{}).Linux.Namespaces, specs.LinuxNamespace{Type: specs.CgroupNamespace})

	defaults.CgroupNamespace, defaults.AppArmorProfile = true, "docker-default"
	got := translate(t, config.Task{Ulimit: map[string]string{"stack": "7:-1"}}, defaults, Placement{})
	require.Contains(t, got.Linux.Namespaces, specs.LinuxNamespace{Type: specs.CgroupNamespace})
	require.Equal(t, "docker-default", got.Process.ApparmorProfile)
	require.Equal(t, []specs.POSIXRlimit{rlimit("core", 0, 0), rlimit("nofile", 3, 4), rlimit("stack", 7, 1<<64-1)}, got.Process.Rlimits)
	require.Equal(t, someDefaults().Rlimits, defaults.Rlimits, "the next runner has the same defaults")
	require.Equal(t, "/", got.Process.Cwd)
}

func TestTheImagesVariablesWin(t *testing.T) {
	require.Equal(t, []string{"A=1", "PATH=/opt", "B="}, environment("runner", []string{"A=1", "PATH=/opt", "HOSTNAME", "B="}))
}

func TestLimitsFollowTheCgroupVersion(t *testing.T) {
	defaults, limit, reserved := someDefaults(), new(int64(128<<20)), new(int64(32<<20))
	resources := func() *specs.LinuxResources {
		return translate(t, config.Task{CPUHardLimit: true}, defaults, Placement{}).Linux.Resources
	}
	require.Equal(t, &specs.LinuxCPU{Shares: new(uint64(20)), Quota: new(int64(50_000)), Period: new(uint64(100_000)), Cpus: "1"}, resources().CPU)
	require.Equal(t, &specs.LinuxMemory{Limit: limit, Reservation: reserved, Swap: limit}, resources().Memory)
	defaults.CgroupV1, defaults.NoSwapLimit = true, true
	require.Equal(t, &specs.LinuxMemory{Limit: limit, Reservation: reserved, Swappiness: new(uint64(0))}, resources().Memory)
}

func TestEveryRuntimeGetsAFilter(t *testing.T) {
	forRunc := translate(t, config.Task{}, someDefaults(), Placement{})
	require.Equal(t, specs.ActErrno, forRunc.Linux.Seccomp.DefaultAction)
	require.NotEmpty(t, forRunc.Linux.Seccomp.Syscalls)

	forCrun := translate(t, config.Task{}, someDefaults(), Placement{Crun: true})
	require.NotEmpty(t, forCrun.Annotations[filterAnnotation])
	require.Equal(t, &specs.LinuxSeccomp{DefaultAction: specs.ActErrno}, forCrun.Linux.Seccomp)
}

func TestWhatWouldBeLeftOutIsRefused(t *testing.T) {
	for want, change := range map[string]func(*engine.Spec){
		"only a runner's rights": func(c *engine.Spec) { c.Security.Options = append(c.Security.Options, "apparmor=own") },
		"only the supervisor":    func(c *engine.Spec) { c.Env = []string{"A=1"} },
		"no volumes":             func(c *engine.Spec) { c.Mounts = []engine.Mount{{Type: "tmpfs"}} },
		"network namespace":      func(c *engine.Spec) { c.Network.Disabled = false },
		"ulimit.files":           func(c *engine.Spec) { c.Limits.Ulimits = []engine.Ulimit{{Name: "files"}} },
	} {
		c := runner(t, config.Task{})
		change(&c)
		_, err := Translate(c, someDefaults(), Placement{})
		require.ErrorContains(t, err, want)
	}
}

func TestUnmatched(t *testing.T) {
	const builtIn = "name=seccomp,profile=builtin"
	require.NoError(t, Unmatched(engine.Info{SecurityOptions: []string{"name=seccomp,profile=default"}}))
	require.NoError(t, Unmatched(engine.Info{SecurityOptions: []string{"name=apparmor", builtIn, "name=cgroupns", "name=no-new-privileges"}}))
	for want, options := range map[string][]string{
		"userns-remap": {builtIn, "name=userns"},
		"rootless":     {builtIn, "name=rootless"},
		"SELinux":      {builtIn, "name=selinux"},
		"seccomp":      {"name=seccomp,profile=/etc/docker/seccomp.json"},
		"built-in":     nil,
	} {
		require.ErrorContains(t, Unmatched(engine.Info{SecurityOptions: options}), want)
	}
}
