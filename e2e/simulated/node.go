package simulated

import (
	"context"
	"math/rand/v2"
	"net"
	"sync"
	"time"

	"github.com/google/uuid"

	"nereus/shared/link"
	"nereus/shared/retry"
	"nereus/shared/verdict"
	"nereus/shared/wire"
)

// redialPause is the longest of a real driver.
const redialPause = time.Second

// Node is a Nomad client whose driver speaks the real link.
type Node struct {
	Name      string
	id, token string
	// tellNomad is called, with no lock held, when a job's task has ended.
	tellNomad func(jobID string)
	keys      link.Keys

	// World.mu guards these three.
	released   bool
	index      uint64
	drainBegan time.Time

	mu         sync.Mutex // guards all below
	tasks      map[string]link.Task
	executions map[string][]link.Execution // by runner id
	latest     map[string]string           // the id of each allocation's latest task
	open       map[string]link.Slot        // by allocation id
	busyUntil  time.Time                   // with refills
	revision   uint64
	sessions   map[*link.Session]*feed // one for each coordinator
	cut        bool
	asked      map[wire.Kind]int
	refused    map[wire.Kind]bool
	delays     map[wire.Kind]time.Duration
}

// feed is the state of the reports to one coordinator.
type feed struct {
	coordinator string
	sent        uint64
	delayed     bool
}

func newNode(name string, tellNomad func(jobID string)) *Node {
	return &Node{
		Name: name, id: uuid.NewString(), token: uuid.NewString(), tellNomad: tellNomad, index: 1,
		tasks: map[string]link.Task{}, executions: map[string][]link.Execution{},
		latest: map[string]string{}, open: map[string]link.Slot{},
		sessions: map[*link.Session]*feed{}, asked: map[wire.Kind]int{}, refused: map[wire.Kind]bool{},
		delays: map[wire.Kind]time.Duration{},
	}
}

// Cut breaks the node's links, and keeps them down until Mend. Nomad still reaches the node.
func (n *Node) Cut() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.cut = true
	for session := range n.sessions {
		session.Close()
	}
}

// Mend lets the driver link again, and ends every Refuse.
func (n *Node) Mend() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.cut = false
	clear(n.refused)
}

// DelayReports keeps the reports to one coordinator back for a time, while its operations are answered.
func (n *Node) DelayReports(coordinator string, length time.Duration) {
	setDelayed := func(delayed bool) {
		n.mu.Lock()
		defer n.mu.Unlock()
		for session, feed := range n.sessions {
			if feed.coordinator == coordinator {
				feed.delayed = delayed
				n.reportOn(session)
			}
		}
	}
	setDelayed(true)
	time.AfterFunc(length, func() { setDelayed(false) })
}

// Refuse makes operations of one kind fail as Unavailable, until Mend.
func (n *Node) Refuse(kind wire.Kind) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.refused[kind] = true
}

// Delay makes each operation of one kind take that long, as on a slow disk.
func (n *Node) Delay(kind wire.Kind, length time.Duration) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.delays[kind] = length
}

// Asked returns how many operations of one kind have reached the driver.
func (n *Node) Asked(kind wire.Kind) int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.asked[kind]
}

// Task returns the driver's record of a task.
func (n *Node) Task(id string) link.Task {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.tasks[id]
}

// EndTask ends a task by the driver's own judgement, unless it has ended before.
func (n *Node) EndTask(id string, reason verdict.Reason) {
	ending := verdict.New(reason, verdict.FromDriver, time.Now(), "simulated")
	_, _ = n.change(id, link.End{RunnerID: id, Verdict: ending}) // it fails if there is nothing to end
}

// ReportExecution records and reports an execution that has ended.
func (n *Node) ReportExecution(execution link.Execution) {
	n.mu.Lock()
	defer n.mu.Unlock()
	execution.Revision = n.nextRevision()
	n.executions[execution.RunnerID] = append(n.executions[execution.RunnerID], execution)
	n.report(link.Report{Execution: &execution})
}

// store and the three below need mu.
func (n *Node) store(task link.Task) link.Task {
	task.Revision = n.nextRevision()
	n.tasks[task.ID] = task
	n.report(link.Report{Task: &task})
	return task
}

func (n *Node) nextRevision() uint64 {
	n.revision++
	return n.revision
}

func (n *Node) report(report link.Report) {
	for session := range n.sessions {
		n.reportOn(session, report)
	}
}

func (n *Node) reportOn(session *link.Session, reports ...link.Report) {
	feed := n.sessions[session]
	if feed == nil { // the link has ended
		return
	}
	for _, report := range reports {
		feed.sent++
		report.Number = feed.sent
		_ = session.Reports.Queue(report) // a report fits a frame
	}
	if !feed.delayed {
		_ = session.Reports.Flush() // after a break, the next snapshot has the tasks
	}
}

// relay passes a notice on to the other coordinators.
func (n *Node) relay(from *link.Session, notice link.Notice) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for session := range n.sessions {
		if session != from {
			n.reportOn(session, link.Report{Notice: &notice})
		}
	}
}

func (n *Node) keepLinked(ctx context.Context, dial func() (net.Conn, error), secret string) {
	for {
		n.link(ctx, dial, secret)
		if retry.Wait(ctx, redialPause/2+rand.N(redialPause/2)) != nil {
			return
		}
	}
}

func (n *Node) isCut() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.cut
}

// link makes one connection, and serves it to its end.
func (n *Node) link(ctx context.Context, dial func() (net.Conn, error), secret string) {
	if n.isCut() {
		return
	}
	conn, err := dial()
	if err != nil {
		return
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	session, welcome, err := link.Connect(conn, secret, link.Identity{Token: n.token, Release: "simulated"})
	if err != nil {
		return
	}
	defer n.unlink(session)
	if !n.sendSnapshot(session, welcome.Coordinator) {
		return
	}
	for {
		stream, err := session.Accept()
		if err != nil {
			return
		}
		go n.serve(session, stream)
	}
}

func (n *Node) unlink(session *link.Session) {
	session.Close()
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.sessions, session)
}

// sendSnapshot returns false if the node was cut off during the handshake.
func (n *Node) sendSnapshot(session *link.Session, coordinator string) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.cut {
		return false
	}
	n.sessions[session] = &feed{coordinator: coordinator}
	snapshot := []link.Report{{Node: &link.Node{Hostname: n.Name}}}
	for _, slot := range n.open {
		snapshot = append(snapshot, link.Report{Slot: &slot})
	}
	for _, task := range n.tasks {
		snapshot = append(snapshot, link.Report{Task: &task})
	}
	n.reportOn(session, append(snapshot, link.Report{Synced: true})...)
	return true
}
