package procfs

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Cgroup reads the container's own counters.
type Cgroup struct {
	layout      layout
	cpu, memory int
	buffer      [4096]byte
}

// layout says where a version of cgroups keeps the counters.
type layout struct {
	cpuDir, cpuFile, cpuKey string
	cpuUnit                 time.Duration
	memoryFile, anonKey     string
}

var layouts = []layout{
	{"", "cpu.stat", "usage_usec ", time.Microsecond, "memory.stat", "anon "},        // v2
	{"cpuacct/", "cpuacct.usage", "", time.Nanosecond, "memory/memory.stat", "rss "}, // v1
}

// OpenCgroup returns nil unless a cgroup that holds only PID 1 is mounted at root, a path that ends in a slash.
func OpenCgroup(root string) *Cgroup {
	for _, l := range layouts {
		if members, _ := os.ReadFile(root + l.cpuDir + "cgroup.procs"); string(members) != "1\n" {
			continue
		}
		cpu, err := unix.Open(root+l.cpuDir+l.cpuFile, unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			continue
		}
		memory, _ := unix.Open(root+l.memoryFile, unix.O_RDONLY|unix.O_CLOEXEC, 0) // Memory then reads 0
		return &Cgroup{layout: l, cpu: cpu, memory: memory}
	}
	return nil
}

// OthersCPU returns the time used so far by all processes but this one.
func (c *Cgroup) OthersCPU() time.Duration {
	// Reading the own clock also brings the cgroup's counter up to date with it.
	var own unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &own)
	return time.Duration(numberAfter(c.read(c.cpu), c.layout.cpuKey))*c.layout.cpuUnit - time.Duration(own.Nano())
}

// Memory returns the anonymous and shared memory of all processes, each page counted once. It is 0 if unknown.
func (c *Cgroup) Memory() int64 {
	stat := c.read(c.memory)
	return numberAfter(stat, c.layout.anonKey) + numberAfter(stat, "shmem ")
}

func (c *Cgroup) read(fd int) []byte {
	n, _ := unix.Pread(fd, c.buffer[:], 0)
	return c.buffer[:max(n, 0)]
}
