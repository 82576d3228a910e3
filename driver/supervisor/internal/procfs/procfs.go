// Package procfs reads what the kernel says of the runner's processes. Its values are not safe for concurrent use.
package procfs

import (
	"bytes"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// Tick is the unit of times in /proc, on every architecture.
const Tick = 10 * time.Millisecond

// Process is one line of the process table.
type Process struct {
	PID, Parent, Session int
	// CPU includes the children that the process has waited for.
	CPU time.Duration
	// Zombie says that all its threads have ended.
	Zombie bool
	// IgnoresChildren says that it ignores SIGCHLD.
	IgnoresChildren bool
}

// Memory is what a process has resident, in bytes.
type Memory struct {
	Private int64 // anonymous and shared memory, which the kernel cannot drop
	Files   int64 // mapped page cache
}

// Reader reads /proc through one buffer.
type Reader struct{ buffer [4096]byte }

// Processes returns all processes but PID 1, zombies included.
func (r *Reader) Processes() []Process {
	dir, err := os.Open("/proc")
	if err != nil {
		return nil
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(0) // an incomplete table is repaired by the next
	var table []Process
	for _, name := range names {
		if name == "1" || name[0] < '0' || name[0] > '9' {
			continue
		}
		if process, ok := parseStat(r.read("/proc/" + name + "/stat")); ok {
			table = append(table, process)
		}
	}
	return table
}

// Memory is zero for a process that has ended.
func (r *Reader) Memory(pid int) Memory {
	return parseStatus(r.read("/proc/" + strconv.Itoa(pid) + "/status"))
}

func (r *Reader) read(path string) []byte {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	n, _ := unix.Read(fd, r.buffer[:])
	return r.buffer[:max(n, 0)]
}

// parseStat counts fields from the last parenthesis, since a program chooses its own name.
func parseStat(line []byte) (Process, bool) {
	const state, parent, session, firstTime, lastTime, threads, ignored = 0, 1, 3, 11, 14, 17, 30
	pid, _, _ := bytes.Cut(line, []byte(" "))
	process, index := Process{PID: int(leadingNumber(pid))}, 0
	for field := range bytes.FieldsSeq(line[bytes.LastIndexByte(line, ')')+1:]) {
		switch {
		case index == state:
			process.Zombie = field[0] == 'Z'
		case index == parent:
			process.Parent = int(leadingNumber(field))
		case index == session:
			process.Session = int(leadingNumber(field))
		case index >= firstTime && index <= lastTime:
			process.CPU += time.Duration(leadingNumber(field)) * Tick
		case index == threads:
			process.Zombie = process.Zombie && leadingNumber(field) <= 1
		case index == ignored:
			process.IgnoresChildren = leadingNumber(field)&(1<<(unix.SIGCHLD-1)) != 0
		}
		index++
	}
	return process, index > lastTime && process.PID > 0
}

func parseStatus(status []byte) Memory {
	if !bytes.Contains(status, []byte("\nRssAnon:")) { // gVisor does not tell the kinds apart
		return Memory{Private: numberAfter(status, "VmRSS:") << 10}
	}
	return Memory{
		Private: (numberAfter(status, "RssAnon:") + numberAfter(status, "RssShmem:")) << 10,
		Files:   numberAfter(status, "RssFile:") << 10,
	}
}

// numberAfter returns the number after the key that starts a line, or 0.
func numberAfter(text []byte, key string) int64 {
	for line := range bytes.Lines(text) {
		if rest, ok := bytes.CutPrefix(line, []byte(key)); ok {
			return leadingNumber(bytes.TrimLeft(rest, " \t"))
		}
	}
	return 0
}

// leadingNumber returns the value of the leading digits, or 0 if they are too many.
func leadingNumber(text []byte) int64 {
	end := 0
	for end < len(text) && text[end] >= '0' && text[end] <= '9' {
		end++
	}
	n, err := strconv.ParseInt(string(text[:end]), 10, 64)
	if err != nil {
		return 0
	}
	return n
}
