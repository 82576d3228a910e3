package process

import "time"

const (
	minInterval = 10 * time.Millisecond
	maxInterval = time.Second
	// intervalPerMember keeps the cost of sampling a large family near a twentieth of a core.
	intervalPerMember = time.Millisecond
	// minWork is the CPU time below which a family is not worth a look at /proc. On a busy node even `true`
	// waits long enough for a sample.
	minWork = 3 * time.Millisecond
	// markSlack is how far above the inherited mark a peak must be to be certainly the program's own data: starting a
	// program maps about this much of shared libraries.
	markSlack = 4 << 20
)

// sample is one look at the living members.
type sample struct {
	cpu     time.Duration
	private int64 // of all
	files   int64 // the most that one has mapped
}

// meter sums up a family's usage.
type meter struct {
	cpu         time.Duration
	reapedCPU   time.Duration
	sampledPeak int64
	files       int64
	mark        int64 // the kernel's mark for the largest process
	faulted     int64 // in place of a mark that may be the parent's
}

func (m *meter) addSample(s sample) {
	m.cpu = max(m.cpu, m.reapedCPU+s.cpu)
	m.sampledPeak, m.files = max(m.sampledPeak, s.private), max(m.files, s.files)
}

func (m *meter) addExit(e exit, inherited int64) {
	m.reapedCPU += e.CPU
	m.cpu = max(m.cpu, m.reapedCPU)
	if e.PeakMemory > inherited+markSlack || e.Faulted == 0 {
		m.mark = max(m.mark, e.PeakMemory)
	} else {
		m.faulted = max(m.faulted, min(e.Faulted, e.PeakMemory, markSlack))
	}
}

// peak takes the samples for what several processes held together, and the kernel's mark for a spike between two.
func (m *meter) peak() int64 { return max(m.sampledPeak, m.mark-m.files, m.faulted) }

type progress struct {
	wall, cpu time.Duration
	members   int
}

// nextCheck samples a young family often and an old one seldom, and is never later than a limit could be reached.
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
