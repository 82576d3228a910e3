package spec

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"nereus/driver/internal/config"
	"nereus/driver/internal/engine"
	"nereus/driver/internal/payload"
)

const (
	runnerHostname = "runner"
	// Shared memory outlives its writer, so a full /dev/shm must leave the supervisor room to live.
	shmFraction = 8
	maxShmBytes = 64 << 20
	// Even an empty file there holds about 1 KB of the kernel's memory.
	shmBytesPerFile = 8 << 10
)

// asRunner makes the container a runner's. It gets none of the variables, tokens and folders that Nomad gives a task.
func (c *Container) asRunner(task Task, at Placement, node Node) error {
	if len(task.Mounts) > 0 || len(task.Devices) > 0 || task.NvidiaGPU {
		return errors.New("runner: it cannot have a volume_mount or a device")
	}
	memory := c.Limits.MemoryBytes
	if memory == 0 {
		return errors.New("runner: it needs a memory limit")
	}
	if promised := task.Config.Runner.MemoryLimitMB; memory>>20 < promised {
		return fmt.Errorf("runner.memory_limit_mb: Nomad granted %d of %d MB; is memory oversubscription off?", memory>>20, promised)
	}
	if err := c.setLimits(task, node.Cores); err != nil {
		return err
	}
	c.Entrypoint, c.User, c.NoHealthcheck = payload.Command(memory, task.Config.Runner.User), payload.User, true
	c.Mounts = []engine.Mount{
		{Type: "bind", Source: at.Supervisor, Target: payload.BinaryPath, ReadOnly: true},
		{Type: "bind", Source: at.SocketDir, Target: payload.SocketDir, ReadOnly: true},
	}
	c.Limits.Pids = pidsLimit(at.Runtime, memory, cmp.Or(task.Config.PidsLimit, node.Config.Runners.PidsLimit))
	c.Limits.ShmBytes = min(memory/shmFraction, maxShmBytes)
	c.Limits.ShmFiles = c.Limits.ShmBytes / shmBytesPerFile
	if task.Config.Ulimit["core"] == "" {
		c.Limits.Ulimits = append(c.Limits.Ulimits, engine.Ulimit{Name: "core"}) // a dump is slow and fills the disk
	}
	c.Security = engine.Security{
		CapDrop: []string{config.AllCaps},
		CapAdd:  payload.Capabilities(),
		Options: []string{"no-new-privileges"},
		// System V segments, queues and semaphores would otherwise hold memory after their program has been killed for it.
		Sysctls: map[string]string{"kernel.shm_rmid_forced": "1", "kernel.msgmni": "16", "kernel.sem": "250 4096 250 128"},
	}
	return c.setRunnerNetwork(task, at, node)
}

// pidsLimit returns a runner's limit on processes. Under gVisor the kernel counts gVisor's own threads, several for each
// process, and reaching the limit crashes gVisor without a reason. So there it is set high enough for memory to run out
// first, which the kernel does report.
func pidsLimit(runtime engine.Runtime, memory, configured int64) int64 {
	const bytesPerThread, most = 32 << 10, 8192 // a fork bomb uses 65 to 85 KB for each
	if runtime.GVisor {
		return max(configured, min(memory/bytesPerThread, most))
	}
	return configured
}

func (c *Container) setRunnerNetwork(task Task, at Placement, node Node) error {
	if task.GroupNetwork != nil {
		return errors.New("runner: its group's network must be in host mode; the driver isolates it")
	}
	dir := cmp.Or(at.FilesDir, task.Dir())
	if !task.Config.Runner.Network {
		c.Network = engine.Network{Mode: "none", Disabled: true, Hostname: runnerHostname}
		c.mountFile(task, dir, "/etc/hosts", loopbackHosts+"127.0.1.1\t"+runnerHostname+"\n", true)
		c.mountFile(task, dir, "/etc/hostname", runnerHostname+"\n", true) // Docker's own can be written past the disk limit
		return nil
	}
	ports, err := namedPorts(task)
	c.Network = engine.Network{
		Mode: node.RunnerNetwork, Hostname: runnerHostname, Ports: ports,
		DNS: engine.DNS{Servers: addressTexts(node.Config.Runners.DNSServers)},
	}
	// gVisor has a network stack of its own, in which Docker's resolver on the container's loopback does not exist.
	direct := slices.DeleteFunc(slices.Clone(node.Resolvers), netip.Addr.IsLoopback)
	if at.Runtime.GVisor && len(direct) > 0 {
		c.mountFile(task, dir, "/etc/resolv.conf", resolvConf(engine.DNS{Servers: addressTexts(direct)}), true)
	}
	return err
}
