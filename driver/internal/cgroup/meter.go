package cgroup

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// A task that reaches its limit once may lose several processes in a row. Kills within limitAftermath of that are put
// down to the limit, and later ones to a shortage on the node.
const limitAftermath = time.Second

// KillDelay lets the kernel choose and kill a process after it has raised the alarm.
const KillDelay = 100 * time.Millisecond

// Memory is what the kernel has done about a task's memory.
type Memory struct {
	// Kills counts the processes that were killed for lack of memory.
	Kills uint64
	// LastKill is when the latest of them was noticed.
	LastKill time.Time
	// Complete says that no kill can be missing from Kills.
	Complete bool
	// Shortage says that the task had not reached its own limit at the latest kill: the node ran short.
	Shortage bool
}

// Meter reads a task's Memory, also after its container has gone.
//
// A direct sandbox has no counter but the group's, and in v2 the group's includes that of Docker's container. In v1 it
// does not, so the meter reads the container's for as long as it exists, and learns of a last kill from the alarm that the
// kernel raises when the group runs out of memory.
type Meter struct {
	group *Group

	mu          sync.Mutex
	counterPath string
	counter     *os.File // stays open, so that a reading is one system call
	alarm       *os.File // v1, or a direct sandbox
	process     *os.File // v1
	closed      bool
	last        Memory
	limitHits   uint64 // at the latest kill
	limitHitAt  time.Time
}

// Meter starts to measure. To miss nothing of a container of Docker's, call it before that starts. kills is the count
// already known.
func (g *Group) Meter(kills uint64) *Meter {
	meter := &Meter{group: g, last: Memory{Kills: kills}}
	if g.tree.unified {
		meter.counterPath = g.file("", "memory.events")
	} else {
		meter.alarm, _ = g.openAlarm() // without it, readings are not Complete
	}
	if g.tree.direct {
		meter.followGroup()
	}
	return meter
}

// followGroup reads the counter whenever the group runs out of memory, because a kill is dated by the first reading that
// shows it. For Docker's containers, Docker's events prompt that reading.
func (m *Meter) followGroup() {
	var news *os.File
	if m.group.tree.unified {
		news, _ = os.Open(m.counterPath) // it wakes its readers at each change
		m.alarm = news
	} else {
		news, m.counterPath = m.alarm, m.group.file("memory", "memory.oom_control")
	}
	raw, err := news.SyscallConn()
	if err != nil {
		return
	}
	go func() {
		var due atomic.Bool
		_ = raw.Read(func(uintptr) bool { // until Close
			if !due.Swap(true) {
				time.AfterFunc(KillDelay, func() { due.Store(false); m.Read() })
			}
			return false
		})
	}()
}

func (g *Group) openAlarm() (*os.File, error) {
	control, err := os.Open(g.file("memory", "memory.oom_control"))
	if err != nil {
		return nil, err
	}
	defer func() { _ = control.Close() }()
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, err
	}
	if err := write(g.file("memory", "cgroup.event_control"), fmt.Sprint(fd, " ", control.Fd())); err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), "memory alarm"), nil
}

// Follow names the container once it runs, with the host's id of its first process, or 0 if that is not yet known.
func (m *Meter) Follow(containerID string, pid int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed || m.group.tree.unified || m.process != nil || containerID == "" {
		return
	}
	if m.group.tree.systemd {
		containerID = "docker-" + containerID + ".scope"
	}
	m.counterPath = m.group.file("memory", filepath.Join(containerID, "memory.oom_control"))
	if pid == 0 {
		return
	}
	m.last.Complete = m.alarm != nil
	if fd, err := unix.PidfdOpen(pid, unix.PIDFD_NONBLOCK); err == nil {
		m.process = os.NewFile(uintptr(fd), "first process")
		go m.readAtExit(m.process)
	}
}

// readAtExit reads the counter as soon as the first process has exited. A kill because the whole machine ran short
// raises no alarm, and its count vanishes with the container's cgroup a few milliseconds later. Close ends the wait.
func (m *Meter) readAtExit(process *os.File) {
	raw, err := process.SyscallConn()
	if err != nil {
		return
	}
	exited := func(fd uintptr) bool {
		ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		return ready > 0
	}
	if raw.Read(exited) == nil {
		m.Read()
	}
}

// Read returns the present state.
func (m *Meter) Read() Memory {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		return m.last
	}
	var buffer [256]byte
	text := m.readCounter(buffer[:])
	kills, counted := field(text, "oom_kill")
	if m.group.tree.unified || m.group.tree.direct {
		m.last.Complete = counted
	} else if !counted && m.takeAlarm() {
		kills = m.last.Kills + 1
	} else if kills > m.last.Kills || time.Since(m.last.LastKill) < limitAftermath {
		m.takeAlarm() // it is for a kill that was counted; the kernel raises it again until the victim has gone
	}
	if kills > m.last.Kills {
		m.noteKills(kills, text)
	}
	return m.last
}

func (m *Meter) readCounter(buffer []byte) []byte {
	if m.counter == nil {
		var err error
		if m.counter, err = os.Open(m.counterPath); err != nil {
			return nil
		}
	}
	raw, err := m.counter.SyscallConn()
	if err != nil {
		return nil
	}
	size := 0
	_ = raw.Control(func(fd uintptr) { size, _ = unix.Pread(int(fd), buffer, 0) }) // ReadAt would read twice
	return buffer[:max(size, 0)]
}

func (m *Meter) takeAlarm() bool {
	if m.alarm == nil {
		return false
	}
	raw, err := m.alarm.SyscallConn()
	if err != nil {
		return false
	}
	var count [8]byte
	size := 0
	_ = raw.Control(func(fd uintptr) { size, _ = unix.Read(int(fd), count[:]) })
	return size > 0
}

func (m *Meter) noteKills(kills uint64, events []byte) {
	hits, _ := field(events, "oom")
	if !m.group.tree.unified {
		hits = m.group.failuresV1()
	}
	if hits > m.limitHits {
		m.limitHits, m.limitHitAt = hits, time.Now()
	}
	m.last.Kills, m.last.LastKill, m.last.Shortage = kills, time.Now(), time.Since(m.limitHitAt) > limitAftermath
}

// Close frees the meter's descriptors. Read then returns the last reading.
func (m *Meter) Close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.closed = true
	for _, file := range []*os.File{m.counter, m.alarm, m.process} {
		if file != nil {
			_ = file.Close()
		}
	}
}

// field returns the number after a name, in lines of the form "name number".
func field(text []byte, name string) (uint64, bool) {
	for line := range bytes.Lines(text) {
		if key, value, _ := bytes.Cut(line, []byte(" ")); string(key) == name {
			number, err := strconv.ParseUint(string(bytes.TrimSpace(value)), 10, 64)
			return number, err == nil
		}
	}
	return 0, false
}

// readNumber returns 0 for a file that this kernel does not have.
func readNumber(path string) uint64 {
	text, _ := os.ReadFile(path)
	number, _ := strconv.ParseUint(string(bytes.TrimSpace(text)), 10, 64)
	return number
}
