// Package oci translates a runner's container into the OCI runtime configuration that Docker would write for it.
//
// Limits and rights come from package spec, as they do for Docker. What depends on the image, or on the engine's release
// and settings, is read from a container that Docker runs; see Observe.
package oci

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"

	"nereus/driver/internal/config"
	"nereus/driver/internal/engine"
	"nereus/driver/internal/payload"
)

const (
	// specVersion is one that old runtimes accept. Nothing newer is used.
	specVersion = "1.0.2"
	defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	noNewRights = "no-new-privileges"
)

// Placement is the part of a configuration that the sandbox decides.
type Placement struct {
	// Root is the host path of the runner's files.
	Root        string
	CgroupsPath string
	// NetNS is the path of the network namespace to join, for a runner with a network.
	NetNS string
	// Crun says that the runtime is crun, which takes a compiled seccomp filter.
	Crun bool
}

// Translate returns the configuration of a runner's container. Parts of it are shared between calls, so replace a field
// rather than change what it refers to.
func Translate(c engine.Spec, defaults Defaults, at Placement) (*specs.Spec, error) {
	if err := checkRunner(c, at); err != nil {
		return nil, err
	}
	limits, err := rlimits(defaults.Rlimits, c.Limits.Ulimits)
	if err != nil {
		return nil, err
	}
	result := &specs.Spec{
		Version:  specVersion,
		Root:     &specs.Root{Path: at.Root},
		Hostname: c.Network.Hostname,
		Mounts:   mounts(c),
		Process: &specs.Process{
			User: specs.User{Umask: new(uint32(0o022)), AdditionalGids: []uint32{0}},
			Args: c.Entrypoint, Env: environment(c.Network.Hostname, defaults.Env), Cwd: path.Join("/", defaults.WorkDir),
			Capabilities: capabilities(c.Security.CapAdd), NoNewPrivileges: true, ApparmorProfile: defaults.AppArmorProfile,
			Rlimits: limits, OOMScoreAdj: new(0), // or it would inherit the agent's protection from kills for memory
		},
		Linux: &specs.Linux{
			Namespaces: namespaces(defaults, at), Sysctl: sysctls(c),
			CgroupsPath: at.CgroupsPath, Resources: resources(c.Limits, defaults),
			MaskedPaths: defaults.MaskedPaths, ReadonlyPaths: defaults.ReadonlyPaths,
		},
	}
	if at.Crun && defaults.CgroupV1 {
		// crun puts the hierarchies into a tmpfs that everyone may write. Listing it in ReadonlyPaths would be worse:
		// crun would copy the hierarchies' mounts before it has made them read-only.
		result.Mounts = append(result.Mounts, mount("/sys/fs/cgroup", "none", "none", "remount,nosuid,noexec,nodev,ro"))
	}
	return result, setSeccomp(result, at.Crun)
}

// checkRunner refuses what Translate would leave out, so that the sandboxes cannot drift apart unnoticed.
func checkRunner(c engine.Spec, at Placement) error {
	rights := c.Security
	notBind := func(m engine.Mount) bool { return m.Type != "bind" || m.Propagation != "" }
	switch {
	case c.User != payload.User || rights.Privileged || rights.ReadonlyRoot || !slices.Equal(rights.CapAdd, payload.Capabilities()) ||
		!slices.Equal(rights.CapDrop, []string{config.AllCaps}) || !slices.Equal(rights.Options, []string{noNewRights}):
		return errors.New("the direct sandbox has only a runner's rights")
	case len(c.Command)+len(c.Env) > 0 || c.WorkDir != "" || c.Init:
		return errors.New("the direct sandbox starts only the supervisor")
	case len(c.Binds)+len(c.Devices) > 0 || slices.ContainsFunc(c.Mounts, notBind):
		return errors.New("the direct sandbox has no volumes and no devices")
	case c.Network.Disabled != (at.NetNS == ""):
		return errors.New("the direct sandbox joins a network namespace if it has a network, and only then")
	}
	return nil
}

// environment leaves HOME to the runtime, which takes it from the image's /etc/passwd.
func environment(hostname string, image []string) []string {
	env := []string{"PATH=" + defaultPath, "HOSTNAME=" + hostname}
	for _, variable := range image {
		name, _, hasValue := strings.Cut(variable, "=")
		env = slices.DeleteFunc(env, func(earlier string) bool { return strings.HasPrefix(earlier, name+"=") })
		if hasValue {
			env = append(env, variable)
		}
	}
	return env
}

func capabilities(names []string) *specs.LinuxCapabilities {
	var set []string
	for _, name := range names {
		set = append(set, "CAP_"+name)
	}
	return &specs.LinuxCapabilities{Bounding: set, Permitted: set, Effective: set}
}

func rlimit(name string, soft, hard uint64) specs.POSIXRlimit {
	return specs.POSIXRlimit{Type: "RLIMIT_" + strings.ToUpper(name), Soft: soft, Hard: hard}
}

func rlimits(defaults []specs.POSIXRlimit, own []engine.Ulimit) ([]specs.POSIXRlimit, error) {
	limits := slices.Clone(defaults)
	for _, u := range own {
		limit := rlimit(u.Name, uint64(u.Soft), uint64(u.Hard)) // -1 becomes the kernel's "unlimited"
		i := slices.IndexFunc(limits, func(l specs.POSIXRlimit) bool { return l.Type == limit.Type })
		if i < 0 {
			return nil, fmt.Errorf("ulimit.%s: there is no such limit", u.Name)
		}
		limits[i] = limit
	}
	return limits, nil
}

func namespaces(defaults Defaults, at Placement) []specs.LinuxNamespace {
	list := []specs.LinuxNamespace{
		{Type: specs.MountNamespace}, {Type: specs.NetworkNamespace, Path: at.NetNS},
		{Type: specs.UTSNamespace}, {Type: specs.PIDNamespace}, {Type: specs.IPCNamespace},
	}
	if defaults.CgroupNamespace {
		list = append(list, specs.LinuxNamespace{Type: specs.CgroupNamespace})
	}
	return list
}

var loopbackSysctls = map[string]string{"net.ipv4.ping_group_range": "0 2147483647", "net.ipv4.ip_unprivileged_port_start": "0"}

func sysctls(c engine.Spec) map[string]string {
	settings := map[string]string{}
	if c.Network.Disabled { // Docker has set them in a namespace that is joined
		maps.Copy(settings, loopbackSysctls)
	}
	maps.Copy(settings, c.Security.Sysctls)
	return settings
}

func mount(target, kind, source, options string) specs.Mount {
	return specs.Mount{Destination: target, Type: kind, Source: source, Options: strings.Split(options, ",")}
}

func mounts(c engine.Spec) []specs.Mount {
	list := []specs.Mount{
		mount("/proc", "proc", "proc", "nosuid,noexec,nodev"),
		mount("/dev", "tmpfs", "tmpfs", "nosuid,strictatime,mode=755,size=65536k"),
		mount("/dev/pts", "devpts", "devpts", "nosuid,noexec,newinstance,ptmxmode=0666,mode=0620,gid=5"),
		mount("/sys", "sysfs", "sysfs", "nosuid,noexec,nodev,ro"),
		mount("/sys/fs/cgroup", "cgroup", "cgroup", "nosuid,noexec,nodev,ro"),
		mount("/dev/mqueue", "mqueue", "mqueue", "nosuid,noexec,nodev"),
		mount("/dev/shm", "tmpfs", "tmpfs", "nosuid,noexec,nodev,"+c.Limits.ShmOptions()),
	}
	for _, m := range c.Mounts {
		options := "rbind,rprivate"
		if m.ReadOnly {
			options += ",ro"
		}
		list = append(list, mount(m.Target, "bind", m.Source, options))
	}
	return list
}

func resources(l engine.Limits, defaults Defaults) *specs.LinuxResources {
	memory := &specs.LinuxMemory{Limit: ifSet(l.MemoryBytes), Reservation: ifSet(l.ReservedMemoryBytes)}
	if !defaults.NoSwapLimit {
		memory.Swap = memory.Limit // of memory and swap together
	}
	if defaults.CgroupV1 {
		memory.Swappiness = new(uint64(0))
	}
	return &specs.LinuxResources{
		// The runtime adds the devices that it creates, such as /dev/null and the terminals.
		Devices: []specs.LinuxDeviceCgroup{{Allow: false, Access: "rwm"}},
		Memory:  memory,
		CPU: &specs.LinuxCPU{
			Shares: ifSet(uint64(l.CPUShares)), Quota: ifSet(l.CPUQuota), Period: ifSet(uint64(l.CPUPeriod)), Cpus: l.Cpuset,
		},
		Pids: &specs.LinuxPids{Limit: new(cmp.Or(l.Pids, -1))},
	}
}

func ifSet[N int64 | uint64](number N) *N {
	if number == 0 {
		return nil
	}
	return &number
}
