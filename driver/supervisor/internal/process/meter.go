package process

import "time"

const (
	// The time between two samples lies between these.
	minInterval = 10 * time.Millisecond
	maxInterval = time.Second
	// intervalPerMember keeps the cost of sampling a large family near a twentieth of a core.
	intervalPerMember = time.Millisecond
	// minCPUToScan is the CPU time below which a family's memory is not worth reading from /proc. Its age would not
	// tell: on a busy node even `true` lasts until the first sample.
	minCPUToScan = 3 * time.Millisecond
	// startupMemory is about what a program maps of shared libraries as it starts. A high-water mark is certainly the
	// program's own only if it exceeds the parent's size by more.
	startupMemory = 4 << 20
)

// sample is one measurement of the living members.
type sample struct {
	cpu     time.Duration
	private int64 // the anonymous and shared memory of all members together
	files   int64 // the most that one member has mapped of files
}

// meter sums up a family's usage. Memory is in bytes.
type meter struct {
	cpu         time.Duration // of all members, living or not
	reapedCPU   time.Duration // of those that have ended
	sampledPeak int64         // the largest sample.private
	files       int64         // the largest sample.files
	highWater   int64         // the kernel's mark for the largest reaped process, mapped files included
	faulted     int64         // the pages that a small process touched, whose mark may only be its parent's size
}

func (m *meter) addSample(s sample) {
	m.cpu = max(m.cpu, m.reapedCPU+s.cpu)
	m.sampledPeak, m.files = max(m.sampledPeak, s.private), max(m.files, s.files)
}

// addUnseen takes the time of members that the kernel has reaped.
func (m *meter) addUnseen(cpu time.Duration) {
	m.reapedCPU += cpu
	m.cpu = max(m.cpu, m.reapedCPU)
}

func (m *meter) addExit(e exit, parentMemory int64) {
	m.reapedCPU += e.CPU
	m.cpu = max(m.cpu, m.reapedCPU)
	if e.PeakMemory > parentMemory+startupMemory || e.Faulted == 0 {
		m.highWater = max(m.highWater, e.PeakMemory)
	} else {
		m.faulted = max(m.faulted, min(e.Faulted, e.PeakMemory, startupMemory))
	}
}

// peak is the family's peak memory. Samples see what several processes hold together, and the kernel's high-water mark
// sees one process's spike between two samples.
func (m *meter) peak() int64 { return max(m.sampledPeak, m.highWater-m.files, m.faulted) }

// progress is how far a running family has come.
type progress struct {
	wall, cpu time.Duration
	members   int
}

// nextCheck returns the time until the next sample. A young family is sampled often and an old one seldom, but never
// later than it could reach a limit.
func nextCheck(limits Limits, now progress, cores int) time.Duration {
	floor := max(minInterval, time.Duration(now.members)*intervalPerMember)
	wait := min(max(now.wall/8, floor), maxInterval)
	if limits.CPU > 0 {
		wait = min(wait, max((limits.CPU-now.cpu)/time.Duration(cores), floor/4))
	}
	if limits.Wall > 0 {
		wait = min(wait, limits.Wall-now.wall)
	}
	return wait
}
