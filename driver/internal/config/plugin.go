// Package config holds the plugin's and the tasks' configuration. The struct tags are the one source of both the
// schemas that Nomad checks and the decoding.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"nereus/shared/link"
)

// Plugin is the config block in the agent's configuration.
type Plugin struct {
	Endpoint    string       `hcl:"endpoint"`
	DataDir     string       `hcl:"data_dir"`
	Coordinator *Coordinator `hcl:"coordinator"` // nil on a node for plain tasks only

	AllowPrivileged bool         `hcl:"allow_privileged"`
	AllowCaps       []string     `hcl:"allow_caps"`
	AllowRuntimes   []string     `hcl:"allow_runtimes"`
	AllowedModes    Modes        `hcl:"allowed_modes"`
	AllowDevices    []string     `hcl:"allow_devices"`     // patterns of host paths
	AllowLogDrivers []string     `hcl:"allow_log_drivers"` // patterns
	NvidiaRuntime   string       `hcl:"nvidia_runtime"`    // for tasks that Nomad gives a GPU
	Volumes         Volumes      `hcl:"volumes"`
	Auth            RegistryAuth `hcl:"auth"`
	PidsLimit       int64        `hcl:"pids_limit"` // of plain tasks; 0 is no limit

	ImagePullTimeout    time.Duration `hcl:"image_pull_timeout"`
	PullActivityTimeout time.Duration `hcl:"pull_activity_timeout"`
	GC                  GC            `hcl:"gc"`

	Runners Runners `hcl:"runners"`

	MaxConcurrentStarts int           `hcl:"max_concurrent_starts"`
	EngineTimeout       time.Duration `hcl:"engine_timeout"`
	RetentionAge        time.Duration `hcl:"retention_age"`
	RetentionCount      int           `hcl:"retention_count"`
	DiskCheckInterval   time.Duration `hcl:"disk_check_interval"`
}

// Coordinator says where the links go.
type Coordinator struct {
	Address    string   `hcl:"address"`
	Addresses  []string `hcl:"addresses"`
	Secret     string   `hcl:"secret"`
	SecretFile string   `hcl:"secret_file"`
	CAFile     string   `hcl:"ca_file"`
}

// Modes is the consent to share namespaces. Each list has patterns of the values that the task's field may take.
type Modes struct {
	PID    []string `hcl:"pid"`
	IPC    []string `hcl:"ipc"`
	UserNS []string `hcl:"userns"`
}

// Volumes is the consent to mount what lies outside a task's allocation.
type Volumes struct {
	Enabled      bool   `hcl:"enabled"`
	SELinuxLabel string `hcl:"selinuxlabel"`
}

// RegistryAuth names the node's sources of registry credentials.
type RegistryAuth struct {
	Config string `hcl:"config"` // a file in the format of Docker's config.json
	Helper string `hcl:"helper"` // the NAME of a program docker-credential-NAME
}

// GC says whether the images that the driver has pulled are removed, and after how long without a use.
type GC struct {
	Image      bool          `hcl:"image"`
	ImageDelay time.Duration `hcl:"image_delay"`
}

// Runners is the node's policy for runners.
type Runners struct {
	// Sandbox is what runners get where the node and their environment allow it.
	Sandbox string `hcl:"sandbox"`
	// OCIRuntime is the name or path of the program that runs direct sandboxes. By default it is crun, or else runc.
	OCIRuntime string `hcl:"oci_runtime"`
	// AllowRanges are exceptions from the firewall, which keeps runners out of private and special addresses.
	AllowRanges []netip.Prefix `hcl:"allow_ranges"`
	// DNSServers take the place of the node's resolvers.
	DNSServers []netip.Addr `hcl:"dns_servers"`
	PidsLimit  int64        `hcl:"pids_limit"`
	// BlobCacheMB bounds the blobs that the node keeps.
	BlobCacheMB int64 `hcl:"blob_cache_mb"`
	// SnapshotCacheMB bounds the unpacked snapshots that no runner uses, and SnapshotSpoolMB those that wait for a coordinator.
	SnapshotCacheMB int64 `hcl:"snapshot_cache_mb"`
	SnapshotSpoolMB int64 `hcl:"snapshot_spool_mb"`
}

// minRunnerPids leaves programs some room beside the supervisor's own threads.
const minRunnerPids = 32

// DefaultPlugin returns the configuration of an empty block.
func DefaultPlugin() Plugin {
	return Plugin{
		Endpoint:            cmp.Or(os.Getenv("DOCKER_HOST"), "unix:///var/run/docker.sock"),
		DataDir:             "/var/lib/nereus",
		AllowCaps:           DefaultCaps(),
		AllowRuntimes:       []string{"runc", "runsc", "nvidia"},
		AllowLogDrivers:     []string{"local", "json-file", "journald", "none"}, // the others have Docker dial where the task says
		NvidiaRuntime:       "nvidia",
		ImagePullTimeout:    5 * time.Minute,
		PullActivityTimeout: 2 * time.Minute,
		GC:                  GC{Image: true, ImageDelay: 3 * time.Minute},
		Runners:             Runners{Sandbox: string(link.Direct), PidsLimit: 256, BlobCacheMB: 4096, SnapshotCacheMB: 4096, SnapshotSpoolMB: 8192},
		MaxConcurrentStarts: 8,
		EngineTimeout:       time.Minute,
		RetentionAge:        24 * time.Hour,
		RetentionCount:      10_000,
		DiskCheckInterval:   250 * time.Millisecond,
	}
}

// DecodePlugin decodes and checks the plugin's configuration as Nomad sends it.
func DecodePlugin(msgpack []byte) (Plugin, error) {
	p := DefaultPlugin()
	if err := decode(msgpack, &p); err != nil {
		return Plugin{}, err
	}
	return p, p.validate()
}

func (p Plugin) validate() error {
	return errors.Join(
		rule(strings.HasPrefix(p.Endpoint, "unix:///") || strings.HasPrefix(p.Endpoint, "tcp://"),
			"endpoint: %q must begin with unix:/// or tcp://", p.Endpoint),
		rule(filepath.IsAbs(p.DataDir), "data_dir: %q must be an absolute path", p.DataDir),
		p.Coordinator.validate(),
		knownCaps("allow_caps", p.AllowCaps),
		validPatterns("allowed_modes.pid", p.AllowedModes.PID),
		validPatterns("allowed_modes.ipc", p.AllowedModes.IPC),
		validPatterns("allowed_modes.userns", p.AllowedModes.UserNS),
		validPatterns("allow_devices", p.AllowDevices),
		validPatterns("allow_log_drivers", p.AllowLogDrivers),
		rule(p.NvidiaRuntime != "", "nvidia_runtime: must not be empty"),
		atLeast("pids_limit", p.PidsLimit, 0),
		atLeast("image_pull_timeout", p.ImagePullTimeout, time.Second),
		atLeast("pull_activity_timeout", p.PullActivityTimeout, time.Second),
		atLeast("gc.image_delay", p.GC.ImageDelay, time.Second),
		p.Runners.validate(),
		atLeast("max_concurrent_starts", p.MaxConcurrentStarts, 1),
		atLeast("engine_timeout", p.EngineTimeout, time.Second),
		atLeast("retention_age", p.RetentionAge, time.Second),
		atLeast("retention_count", p.RetentionCount, 1),
		atLeast("disk_check_interval", p.DiskCheckInterval, 10*time.Millisecond),
	)
}

func (r Runners) validate() error {
	for _, server := range r.DNSServers {
		if server.IsLoopback() {
			return fmt.Errorf("runners.dns_servers: %s would be the runner's own loopback", server)
		}
	}
	return errors.Join(
		oneOf("runners.sandbox", r.Sandbox, string(link.Direct), string(link.Docker)),
		rule(filepath.IsAbs(r.OCIRuntime) || !strings.Contains(r.OCIRuntime, "/"),
			"runners.oci_runtime: %q must be a program's name, or an absolute path", r.OCIRuntime),
		atLeast("runners.pids_limit", r.PidsLimit, minRunnerPids),
		atLeast("runners.blob_cache_mb", r.BlobCacheMB, 1),
		atLeast("runners.snapshot_cache_mb", r.SnapshotCacheMB, 0),
		atLeast("runners.snapshot_spool_mb", r.SnapshotSpoolMB, 1),
	)
}

func (c *Coordinator) validate() error {
	if c == nil {
		return nil
	}
	problems := []error{
		rule(len(c.AllAddresses()) > 0, "coordinator: set address or addresses"),
		rule((c.Secret == "") != (c.SecretFile == ""), "coordinator: set exactly one of secret and secret_file"),
	}
	if c.Address != "" {
		problems = append(problems, hostAndPort("coordinator.address", c.Address))
	}
	for _, address := range c.Addresses {
		problems = append(problems, hostAndPort("coordinator.addresses", address))
	}
	return errors.Join(problems...)
}

func hostAndPort(field, address string) error {
	_, port, err := net.SplitHostPort(address)
	return rule(err == nil && port != "", "%s: %q must have the form host:port", field, address)
}

// AllAddresses returns Address and Addresses together, each once.
func (c Coordinator) AllAddresses() []string {
	all := slices.DeleteFunc(append([]string{c.Address}, c.Addresses...), func(address string) bool { return address == "" })
	slices.Sort(all)
	return slices.Compact(all)
}

// LoadSecret returns the link's secret, from its file if it has one.
func (c Coordinator) LoadSecret() (string, error) {
	if c.SecretFile == "" {
		return c.Secret, nil
	}
	content, err := os.ReadFile(c.SecretFile)
	if err != nil {
		return "", fmt.Errorf("coordinator.secret_file: %w", err)
	}
	secret := strings.TrimSpace(strings.TrimPrefix(string(content), "\ufeff"))
	return secret, rule(secret != "", "coordinator.secret_file: %s is empty", c.SecretFile)
}
