package engine

import (
	"fmt"
	"os"
	"strconv"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	"github.com/docker/go-connections/nat"
)

// Spec is all that a container is created from.
type Spec struct {
	Name   string
	Image  string
	Labels map[string]string

	Entrypoint    []string // nil keeps the image's; setting it also drops the image's command
	Command       []string
	Env           []string
	User          string
	WorkDir       string
	Init          bool
	NoHealthcheck bool
	KeepLogs      bool // without it the engine stores no output
	Runtime       string
	Stdin, TTY    bool
	// Logging takes the place of KeepLogs, if it names a driver.
	Logging Logging
	// EngineDefaults leaves Init and the IPC namespace to the engine's configuration, where they are not set here.
	EngineDefaults bool

	Binds   []string // source:target[:options]; the engine creates a missing source
	Mounts  []Mount
	Devices []Device

	Network    Network
	Limits     Limits
	Security   Security
	Namespaces Namespaces
}

// Logging is one of the engine's log drivers, with its options.
type Logging struct {
	Driver  string
	Options map[string]string
}

// Namespaces has the modes of those that a container may share, such as "host". An empty one is the container's own.
type Namespaces struct{ PID, IPC, User string }

// Mount is a bind mount, a volume or a tmpfs.
type Mount struct {
	Type     string
	Source   string
	Target   string
	ReadOnly bool

	Propagation string // of a bind mount

	NoCopy        bool // this and the next three are of a volume
	Labels        map[string]string
	Driver        string
	DriverOptions map[string]string

	SizeBytes int64 // this and the next are of a tmpfs
	Mode      os.FileMode
}

// Device is a host device that the container may use.
type Device struct{ HostPath, TaskPath, Permissions string }

// Network is a container's view of the network.
type Network struct {
	Mode string
	// Disabled gives it only a loopback interface, like the mode "none" but without the engine's costly set-up. The
	// engine then writes neither /etc/hosts nor /etc/resolv.conf.
	Disabled   bool
	Hostname   string
	MACAddress string
	Ports      []Port
	DNS        DNS
	ExtraHosts []string
}

// Port is published for both TCP and UDP.
type Port struct {
	HostIP              string
	HostPort, Container int
}

// DNS is the content of resolv.conf.
type DNS struct{ Servers, Searches, Options []string }

// Limits are a container's resources. Zero is no limit.
type Limits struct {
	CgroupParent        string
	MemoryBytes         int64 // with no swap on top
	ReservedMemoryBytes int64
	CPUShares           int64
	CPUQuota, CPUPeriod int64
	Cpuset              string
	Pids                int64
	ShmBytes            int64
	ShmFiles            int64 // needs ShmBytes
	Ulimits             []Ulimit
}

// ShmOptions returns the mount options of /dev/shm, for limits that have ShmFiles.
func (l Limits) ShmOptions() string {
	return fmt.Sprintf("mode=1777,size=%d,nr_inodes=%d", l.ShmBytes, l.ShmFiles)
}

// Ulimit is one resource limit of a process.
type Ulimit struct {
	Name       string
	Soft, Hard int64
}

// Security is what a container is allowed.
type Security struct {
	Privileged      bool
	CapAdd, CapDrop []string
	Options         []string
	ReadonlyRoot    bool
	Sysctls         map[string]string
}

func (s Spec) config() *container.Config {
	config := &container.Config{
		Image: s.Image, Labels: s.Labels, Entrypoint: s.Entrypoint, Cmd: s.Command, Env: s.Env, User: s.User,
		WorkingDir: s.WorkDir, Hostname: s.Network.Hostname, NetworkDisabled: s.Network.Disabled,
		OpenStdin: s.Stdin, Tty: s.TTY, ExposedPorts: nat.PortSet{},
	}
	for port := range s.Network.bindings() {
		config.ExposedPorts[port] = struct{}{}
	}
	if s.NoHealthcheck {
		config.Healthcheck = &container.HealthConfig{Test: []string{"NONE"}}
	}
	return config
}

func (s Spec) hostConfig() *container.HostConfig {
	host := &container.HostConfig{
		Runtime: s.Runtime, Binds: s.Binds, LogConfig: container.LogConfig{Type: "none"},

		NetworkMode: container.NetworkMode(s.Network.Mode), PortBindings: s.Network.bindings(),
		DNS: s.Network.DNS.Servers, DNSSearch: s.Network.DNS.Searches, DNSOptions: s.Network.DNS.Options,
		ExtraHosts: s.Network.ExtraHosts,

		Resources: s.Limits.resources(), ShmSize: s.Limits.ShmBytes,
		PidMode: container.PidMode(s.Namespaces.PID), IpcMode: container.IpcMode(s.Namespaces.IPC),
		UsernsMode: container.UsernsMode(s.Namespaces.User),

		Privileged: s.Security.Privileged, CapAdd: s.Security.CapAdd, CapDrop: s.Security.CapDrop,
		SecurityOpt: s.Security.Options, ReadonlyRootfs: s.Security.ReadonlyRoot, Sysctls: s.Security.Sysctls,
	}
	if s.Init || !s.EngineDefaults {
		host.Init = &s.Init
	}
	if host.IpcMode == "" && !s.EngineDefaults {
		host.IpcMode = container.IPCModePrivate
	}
	if s.Limits.ShmFiles > 0 {
		host.Tmpfs = map[string]string{"/dev/shm": s.Limits.ShmOptions()}
	}
	if s.Logging.Driver != "" {
		host.LogConfig = container.LogConfig{Type: s.Logging.Driver, Config: s.Logging.Options}
	} else if s.KeepLogs {
		// Unlike json-file, this driver keeps bytes that are not text. The size is how far a task's output may run
		// ahead of Nomad's log collector.
		host.LogConfig = container.LogConfig{
			Type: "local", Config: map[string]string{"max-size": "32m", "max-file": "2", "compress": "false"},
		}
	}
	for _, m := range s.Mounts {
		host.Mounts = append(host.Mounts, m.docker())
	}
	for _, d := range s.Devices {
		host.Devices = append(host.Devices,
			container.DeviceMapping{PathOnHost: d.HostPath, PathInContainer: d.TaskPath, CgroupPermissions: d.Permissions})
	}
	return host
}

func (n Network) bindings() nat.PortMap {
	bindings := nat.PortMap{}
	for _, p := range n.Ports {
		for _, protocol := range []string{"tcp", "udp"} {
			port := nat.Port(fmt.Sprintf("%d/%s", p.Container, protocol))
			bindings[port] = append(bindings[port], nat.PortBinding{HostIP: p.HostIP, HostPort: strconv.Itoa(p.HostPort)})
		}
	}
	return bindings
}

func (l Limits) resources() container.Resources {
	resources := container.Resources{
		CgroupParent: l.CgroupParent,
		Memory:       l.MemoryBytes, MemorySwap: l.MemoryBytes, MemoryReservation: l.ReservedMemoryBytes,
		MemorySwappiness: new(int64(0)), // for cgroup v1 without swap accounting; v2 ignores it
		CPUShares:        l.CPUShares, CPUQuota: l.CPUQuota, CPUPeriod: l.CPUPeriod, CpusetCpus: l.Cpuset,
		PidsLimit: &l.Pids,
	}
	for _, u := range l.Ulimits {
		resources.Ulimits = append(resources.Ulimits, &container.Ulimit{Name: u.Name, Soft: u.Soft, Hard: u.Hard})
	}
	return resources
}

func (m Mount) docker() mount.Mount {
	result := mount.Mount{Type: mount.Type(m.Type), Source: m.Source, Target: m.Target, ReadOnly: m.ReadOnly}
	switch m.Type {
	case "bind":
		result.BindOptions = &mount.BindOptions{Propagation: mount.Propagation(m.Propagation)}
	case "volume":
		result.VolumeOptions = &mount.VolumeOptions{
			NoCopy: m.NoCopy, Labels: m.Labels, DriverConfig: &mount.Driver{Name: m.Driver, Options: m.DriverOptions},
		}
	case "tmpfs":
		result.TmpfsOptions = &mount.TmpfsOptions{SizeBytes: m.SizeBytes, Mode: m.Mode}
	}
	return result
}
