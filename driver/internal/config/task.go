package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"net"
	"net/netip"
	"path"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/distribution/reference"
)

// Task is the config block of a task. Its fields have the names and meanings of Nomad's Docker driver.
type Task struct {
	Image            string        `hcl:"image,required"`
	Auth             *Auth         `hcl:"auth"`
	AuthSoftFail     bool          `hcl:"auth_soft_fail"`
	ForcePull        bool          `hcl:"force_pull"`
	ImagePullTimeout time.Duration `hcl:"image_pull_timeout"`
	Load             string        `hcl:"load"`

	Command    string            `hcl:"command"`
	Args       []string          `hcl:"args"`
	Entrypoint []string          `hcl:"entrypoint"` // nil keeps the image's, and an empty one drops it
	WorkDir    string            `hcl:"work_dir"`
	Labels     map[string]string `hcl:"labels"`
	Init       bool              `hcl:"init"`
	Runtime    string            `hcl:"runtime"`

	Interactive bool    `hcl:"interactive"`
	TTY         bool    `hcl:"tty"`
	Logging     Logging `hcl:"logging"`

	Hostname         string         `hcl:"hostname"`
	Ports            []string       `hcl:"ports"`
	PortMap          map[string]int `hcl:"port_map"`
	NetworkMode      string         `hcl:"network_mode"`
	MACAddress       string         `hcl:"mac_address"`
	DNSServers       []string       `hcl:"dns_servers"`
	DNSSearchDomains []string       `hcl:"dns_search_domains"`
	DNSOptions       []string       `hcl:"dns_options"`
	ExtraHosts       []string       `hcl:"extra_hosts"`

	Volumes        []string `hcl:"volumes"`
	Mounts         []Mount  `hcl:"mount"`
	MountList      []Mount  `hcl:"mounts"` // the older spelling
	Devices        []Device `hcl:"devices"`
	ReadonlyRootfs bool     `hcl:"readonly_rootfs"`

	CapAdd      []string `hcl:"cap_add"`
	CapDrop     []string `hcl:"cap_drop"`
	Privileged  bool     `hcl:"privileged"`
	SecurityOpt []string `hcl:"security_opt"`
	PIDMode     string   `hcl:"pid_mode"`
	IPCMode     string   `hcl:"ipc_mode"`
	UserNSMode  string   `hcl:"userns_mode"`

	PidsLimit    int64             `hcl:"pids_limit"`
	Ulimit       map[string]string `hcl:"ulimit"`
	Sysctl       map[string]string `hcl:"sysctl"`
	ShmSize      int64             `hcl:"shm_size"`
	CPUHardLimit bool              `hcl:"cpu_hard_limit"`

	Runner *Runner `hcl:"runner"` // nil for a plain task
}

// Runner makes a task a runner.
type Runner struct {
	Environment int   `hcl:"environment,required"`
	Network     bool  `hcl:"network"`
	DiskLimitMB int64 `hcl:"disk_limit_mb"` // 0 is no limit
	// MemoryLimitMB is what the environment promises. A runner that Nomad grants less does not start.
	MemoryLimitMB int64 `hcl:"memory_limit_mb"`
	// User names the image's unprivileged account, if that is not "user".
	User string `hcl:"user"`
}

// Auth is a task's own registry credentials.
type Auth struct {
	Username      string `hcl:"username"`
	Password      string `hcl:"password"`
	Email         string `hcl:"email"` // accepted as by Docker's driver; registries ignore it
	ServerAddress string `hcl:"server_address"`
}

// Logging chooses Docker's log driver.
type Logging struct {
	Type   string            `hcl:"type"`
	Driver string            `hcl:"driver"` // another name for Type
	Config map[string]string `hcl:"config"`
}

// Device is a device of the host that a task asks for by its path.
type Device struct {
	HostPath      string `hcl:"host_path,required"`
	ContainerPath string `hcl:"container_path"`
	Permissions   string `hcl:"cgroup_permissions"`
}

// Mount is a mount block.
type Mount struct {
	Type     string `hcl:"type"` // volume if empty
	Source   string `hcl:"source"`
	Target   string `hcl:"target,required"`
	Readonly bool   `hcl:"readonly"`
	Bind     struct {
		Propagation string `hcl:"propagation"`
	} `hcl:"bind_options"`
	Volume struct {
		NoCopy bool              `hcl:"no_copy"`
		Labels map[string]string `hcl:"labels"`
		Driver struct {
			Name    string            `hcl:"name"`
			Options map[string]string `hcl:"options"`
		} `hcl:"driver_config"`
	} `hcl:"volume_options"`
	Tmpfs struct {
		Size int64 `hcl:"size"`
		Mode int   `hcl:"mode"`
	} `hcl:"tmpfs_options"`
}

// runnerFields are all that a runner may set. The others could undo its isolation.
var runnerFields = []string{
	"image", "auth", "auth_soft_fail", "force_pull", "image_pull_timeout", "labels", "runtime", "ports",
	"pids_limit", "ulimit", "cpu_hard_limit", "runner",
}

// DecodeTask decodes and checks a task's configuration as Nomad sends it.
func DecodeTask(msgpack []byte) (Task, error) {
	var t Task
	if err := decode(msgpack, &t); err != nil {
		return Task{}, err
	}
	t.Image = strings.TrimPrefix(t.Image, "https://")
	// A variable that is not set leaves an empty entry, which Docker's driver passes over in these lists.
	for _, list := range []*[]string{&t.DNSServers, &t.CapAdd, &t.CapDrop} {
		*list = slices.DeleteFunc(*list, func(entry string) bool { return entry == "" })
	}
	return t, t.validate()
}

func (t Task) validate() error {
	problems := []error{
		validImage(t.Image),
		atLeast("image_pull_timeout", t.ImagePullTimeout, 0),
		rule(t.WorkDir == "" || path.IsAbs(t.WorkDir), "work_dir: %q must be an absolute path", t.WorkDir),
		knownCaps("cap_add", t.CapAdd),
		knownCaps("cap_drop", t.CapDrop),
		atLeast("shm_size", t.ShmSize, 0),
		t.validateNetwork(),
		t.validateRunner(),
	}
	for _, m := range t.Mounts {
		problems = append(problems, m.validate("mount"))
	}
	for _, m := range t.MountList {
		problems = append(problems, m.validate("mounts"))
	}
	for _, d := range t.Devices {
		problems = append(problems,
			rule(path.IsAbs(d.HostPath), "devices.host_path: %q must be an absolute path", d.HostPath),
			rule(strings.Trim(d.Permissions, "rwm") == "", "devices.cgroup_permissions: %q must consist of r, w and m", d.Permissions))
	}
	return errors.Join(problems...)
}

func (t Task) validateNetwork() error {
	_, badMAC := net.ParseMAC(t.MACAddress)
	problems := []error{rule(t.MACAddress == "" || badMAC == nil, "mac_address: %q must have the form 02:00:00:00:00:01", t.MACAddress)}
	for _, server := range t.DNSServers {
		_, err := netip.ParseAddr(server)
		problems = append(problems, rule(err == nil, "dns_servers: %q is not a valid IP address", server))
	}
	for _, label := range slices.Sorted(maps.Keys(t.PortMap)) {
		port := t.PortMap[label]
		problems = append(problems, rule(0 <= port && port <= math.MaxUint16, "port_map.%s: %d is not a port", label, port))
	}
	for _, entry := range t.ExtraHosts {
		name, address, _ := strings.Cut(entry, ":")
		_, err := netip.ParseAddr(address)
		problems = append(problems, rule(name != "" && (err == nil || address == "host-gateway"),
			"extra_hosts: %q must have the form name:address", entry))
	}
	return errors.Join(problems...)
}

func validImage(name string) error {
	if _, err := reference.ParseAnyReference(name); err != nil {
		return fmt.Errorf("image: %q: %w", name, err)
	}
	return nil
}

func (m Mount) validate(field string) error {
	return errors.Join(
		oneOf(field+".type", m.Type, "bind", "volume", "tmpfs"),
		rule(path.IsAbs(m.Target), "%s.target: %q must be an absolute path", field, m.Target),
		rule(m.Type != "tmpfs" || m.Source == "", "%s.source: a tmpfs has none, but it is %q", field, m.Source),
		oneOf(field+".bind_options.propagation", m.Bind.Propagation,
			"private", "rprivate", "shared", "rshared", "slave", "rslave"),
		atLeast(field+".tmpfs_options.size", m.Tmpfs.Size, 0),
		atLeast(field+".tmpfs_options.mode", m.Tmpfs.Mode, 0),
	)
}

func (t Task) validateRunner() error {
	if t.Runner == nil {
		return nil
	}
	problems := []error{
		atLeast("runner.environment", t.Runner.Environment, 0),
		atLeast("runner.disk_limit_mb", t.Runner.DiskLimitMB, 0),
		atLeast("runner.memory_limit_mb", t.Runner.MemoryLimitMB, 0),
		atLeast("pids_limit", cmp.Or(t.PidsLimit, minRunnerPids), minRunnerPids),
	}
	for field, value := range reflect.ValueOf(t).Fields() {
		name, _ := tagOf(field)
		unset := value.IsZero() || value.Kind() == reflect.Slice && value.Len() == 0
		problems = append(problems, rule(unset || slices.Contains(runnerFields, name),
			"%s: a task with a runner block cannot set it", name))
	}
	return errors.Join(problems...)
}
