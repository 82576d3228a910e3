// Package spec translates a task into a container. It is pure: it reads no file and calls no engine.
package spec

import (
	"net/netip"
	"path/filepath"

	"nereus/driver/internal/allocdir"
	"nereus/driver/internal/config"
	"nereus/driver/internal/engine"
)

// Task is what Nomad asks to be run.
type Task struct {
	ID        string // <allocation>/<task>/<random>, new at each start
	Name      string
	AllocID   string
	JobID     string
	Namespace string
	NodeID    string
	NodeName  string

	// Config is empty in a task that is being recovered.
	Config config.Task
	Env    map[string]string
	User   string

	AllocDir   allocdir.Dir
	StdoutPath string
	StderrPath string

	Resources    Resources
	Ports        []Port // the group's
	OwnPorts     []Port // from a network block in the task's resources
	Mounts       []Mount
	Devices      []engine.Device
	NvidiaGPU    bool
	DNS          *engine.DNS   // nil unless the group has a dns block
	GroupNetwork *GroupNetwork // nil unless the group has a network of its own
}

// Resources are what Nomad has granted.
type Resources struct {
	MemoryMB    int64
	MemoryMaxMB int64 // 0 if not set, negative for no limit
	CPUShares   int64
	NodeShare   float64 // of all the node's CPU, from 0 to 1
	Cpuset      string
}

// Port is a port that Nomad has granted.
type Port struct {
	Label    string
	HostIP   string
	HostPort int
	To       int // not positive if it is the same as HostPort
}

// Mount is a host or CSI volume.
type Mount struct {
	HostPath, TaskPath string
	ReadOnly           bool
	Propagation        string // in Nomad's words
	SELinuxLabel       string
}

// GroupNetwork is the network namespace that a group's tasks share.
type GroupNetwork struct {
	Container         string // the one that holds it
	Path              string // of the namespace that Nomad has wired up
	Hostname, Address string
}

// Placement is the part of a container that the driver decides.
type Placement struct {
	Name         string
	Labels       map[string]string
	CgroupParent string
	// Runtime is the one in effect: the task's own, or else the engine's default.
	Runtime engine.Runtime
	// LogDriver is the engine's default.
	LogDriver string
	// ImageID is the image of the slot's earlier runners, if it had any. It takes the place of the image's name.
	ImageID string
	// FilesDir is a folder that no task can write, for the files that a runner mounts. By default they are in the task's.
	FilesDir string

	// Both are host paths, and for runners only.
	Supervisor string
	SocketDir  string
}

// Node holds what a translation needs to know of the machine.
type Node struct {
	Config config.Plugin
	Cores  int
	// RunnerNetwork is the engine's network for runners that have one.
	RunnerNetwork string
	// Resolvers are those that such runners may reach.
	Resolvers []netip.Addr
	// DNS is the node's own resolv.conf.
	DNS engine.DNS
}

// Container is the result of a translation.
type Container struct {
	engine.Spec
	// Files must be written before it is created.
	Files []File
	// SharedFiles are mounted by other tasks too, which may have changed them. They must get the lines that they lack.
	SharedFiles []File
	// AllocMounts are its mounts whose source lies in the allocation's folder, where tasks can plant links.
	AllocMounts []AllocMount
}

// AllocMount is a mount whose source is inside the allocation's folder.
type AllocMount struct {
	Source, Target string
	ReadOnly       bool
}

// File is a file on the host that a container mounts.
type File struct{ Path, Content string }

// Dir returns the task's folder on the host. The container sees only folders inside it.
func (t Task) Dir() string { return filepath.Join(string(t.AllocDir), t.Name) }

// MemoryLimit returns the ceiling in bytes, or 0 if there is none.
func (r Resources) MemoryLimit() int64 {
	if r.MemoryMaxMB < 0 {
		return 0
	}
	return max(r.MemoryMB, r.MemoryMaxMB) << 20
}

// Inside returns the port's number in the container.
func (p Port) Inside() int {
	if p.To > 0 {
		return p.To
	}
	return p.HostPort
}
