package config

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"path"
	"path/filepath"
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
	ForcePull        bool          `hcl:"force_pull"`
	ImagePullTimeout time.Duration `hcl:"image_pull_timeout"`
	Load             string        `hcl:"load"`

	Command    string            `hcl:"command"`
	Args       []string          `hcl:"args"`
	Entrypoint []string          `hcl:"entrypoint"`
	WorkDir    string            `hcl:"work_dir"`
	Labels     map[string]string `hcl:"labels"`
	Init       bool              `hcl:"init"`
	Runtime    string            `hcl:"runtime"`

	Hostname    string       `hcl:"hostname"`
	Ports       []string     `hcl:"ports"`
	NetworkMode string       `hcl:"network_mode"`
	DNSServers  []netip.Addr `hcl:"dns_servers"`
	ExtraHosts  []string     `hcl:"extra_hosts"`

	Volumes        []string `hcl:"volumes"`
	Mounts         []Mount  `hcl:"mount"`
	ReadonlyRootfs bool     `hcl:"readonly_rootfs"`

	CapAdd      []string `hcl:"cap_add"`
	CapDrop     []string `hcl:"cap_drop"`
	Privileged  bool     `hcl:"privileged"`
	SecurityOpt []string `hcl:"security_opt"`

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
	"image", "auth", "force_pull", "image_pull_timeout", "labels", "runtime", "ports",
	"pids_limit", "ulimit", "cpu_hard_limit", "runner",
}

// DecodeTask decodes and checks a task's configuration as Nomad sends it.
func DecodeTask(msgpack []byte) (Task, error) {
	var t Task
	if err := decode(msgpack, &t); err != nil {
		return Task{}, err
	}
	t.Image = strings.TrimPrefix(t.Image, "https://")
	return t, t.validate()
}

func (t Task) validate() error {
	problems := []error{
		validImage(t.Image),
		atLeast("image_pull_timeout", t.ImagePullTimeout, 0),
		rule(t.Load == "" || filepath.IsLocal(t.Load), "load: %q must be a path inside the task's local folder", t.Load),
		rule(t.WorkDir == "" || path.IsAbs(t.WorkDir), "work_dir: %q must be an absolute path", t.WorkDir),
		knownCaps("cap_add", t.CapAdd),
		knownCaps("cap_drop", t.CapDrop),
		atLeast("pids_limit", t.PidsLimit, 0),
		atLeast("shm_size", t.ShmSize, 0),
		t.validateRunner(),
	}
	for _, entry := range t.ExtraHosts {
		name, address, _ := strings.Cut(entry, ":")
		_, err := netip.ParseAddr(address)
		problems = append(problems, rule(name != "" && (err == nil || address == "host-gateway"),
			"extra_hosts: %q must have the form name:address", entry))
	}
	for _, m := range t.Mounts {
		problems = append(problems, m.validate())
	}
	return errors.Join(problems...)
}

func validImage(name string) error {
	if _, err := reference.ParseAnyReference(name); err != nil {
		return fmt.Errorf("image: %q: %w", name, err)
	}
	return nil
}

func (m Mount) validate() error {
	return errors.Join(
		oneOf("mount.type", m.Type, "bind", "volume", "tmpfs"),
		rule(path.IsAbs(m.Target), "mount.target: %q must be an absolute path", m.Target),
		rule(m.Type != "tmpfs" || m.Source == "", "mount.source: a tmpfs has none, but it is %q", m.Source),
		oneOf("mount.bind_options.propagation", m.Bind.Propagation,
			"private", "rprivate", "shared", "rshared", "slave", "rslave"),
		atLeast("mount.tmpfs_options.size", m.Tmpfs.Size, 0),
		atLeast("mount.tmpfs_options.mode", m.Tmpfs.Mode, 0),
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
		problems = append(problems, rule(value.IsZero() || slices.Contains(runnerFields, name),
			"%s: a task with a runner block cannot set it", name))
	}
	return errors.Join(problems...)
}
