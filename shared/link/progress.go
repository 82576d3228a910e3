package link

import (
	"hash/maphash"
	"slices"
	"time"
)

// A driver reports an execution's ending up to half a second before it stores it. If it crashes in between, it reports
// that ending again under a new revision. So a coordinator remembers this many of each driver's latest executions,
// which is more than a node can end in that time.
const recentExecutions = 2048

// Revisions names a point in a driver's history: the highest revision of a task, and of an ended execution.
type Revisions struct {
	Task      uint64 `json:"task,omitempty"`
	Execution uint64 `json:"execution,omitempty"`
}

// Resume asks a driver for the endings that the coordinator has missed while the two were not linked. The driver adds
// the tasks to its snapshot. After Synced it sends a Gap if it has forgotten some, and then the executions, in order.
type Resume struct {
	After Revisions `json:"after,omitzero"`
	// Within stands in for a revision that is zero: it asks for the endings of that much time before now.
	Within time.Duration `json:"within,omitempty"`
}

// Progress is how far one coordinator has come in one driver's reports. It lets the coordinator announce each ending
// once, however often the link breaks. The driver keeps no state about it. The zero value has seen nothing.
type Progress struct {
	seen Revisions
	// recent holds a hash of each of the latest executions' ids, oldest first.
	recent []uint64
}

var hashSeed = maphash.MakeSeed()

// Resume returns the request for the next link. On the first, the driver sends the endings within the given time.
func (p *Progress) Resume(within time.Duration) *Resume {
	return &Resume{After: p.seen, Within: within}
}

// NoteTask takes note of a task in a report. Note a snapshot's tasks only after HadTask was asked about all of them.
func (p *Progress) NoteTask(task Task) { p.seen.Task = max(p.seen.Task, task.Revision) }

// HadTask reports whether an earlier link has told of a task in a snapshot. So if the task has ended and the
// coordinator no longer holds it, its ending was announced before.
func (p *Progress) HadTask(task Task) bool { return task.Revision <= p.seen.Task }

// NoteExecution takes note of an ended execution in a report, and reports whether it is news.
func (p *Progress) NoteExecution(execution Execution) (isNew bool) {
	if execution.Revision == 0 {
		return true // a driver that cannot resume sends each one once at most
	}
	if execution.Revision <= p.seen.Execution {
		return false
	}
	p.seen.Execution = execution.Revision
	hash := maphash.Comparable(hashSeed, [2]string{execution.RunnerID, execution.ID})
	if slices.Contains(p.recent, hash) {
		return false
	}
	p.recent = append(p.recent[max(len(p.recent)-recentExecutions+1, 0):], hash)
	return true
}
