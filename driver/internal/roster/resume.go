package roster

import (
	"cmp"
	"slices"
	"time"

	"nereus/driver/internal/journal"
	"nereus/shared/link"
)

const (
	// reportLag is how far a task's report may trail its revision, which it gets before it is written to the journal.
	// So a coordinator that has seen some revision may still lack a slightly lower one.
	reportLag = 10 * time.Second
	// maxResumedTasks keeps a snapshot within what a coordinator accepts.
	maxResumedTasks = 50_000
)

func revisionAt(t time.Time) uint64 { return uint64(max(t.UnixMicro(), 0)) }

// nextRevision follows the clock, so that revisions still rise after a crash has lost lazy changes. It needs mu.
func (r *Roster) nextRevision() uint64 {
	r.revision = max(r.revision+1, revisionAt(time.Now()))
	return r.revision
}

// noteForgotten keeps the revisions of records that are being dropped, so that a gap is known also after a restart.
func (r *Roster) noteForgotten(dropped link.Revisions) {
	r.forgotten = link.Revisions{Task: max(r.forgotten.Task, dropped.Task), Execution: max(r.forgotten.Execution, dropped.Execution)}
	r.journal.Later(journal.PutForgotten(r.forgotten))
}

// backlog is what a coordinator has missed.
type backlog struct {
	// tasks are the ended tasks that it must be sent: those that it has missed, and the runners of the executions.
	tasks      map[*Entry]bool
	executions []*link.Execution // in the order of their revisions
	gap        bool
}

// backlogFor needs mu.
func (r *Roster) backlogFor(resume *link.Resume) backlog {
	if resume == nil {
		return backlog{}
	}
	// If the clock was set back and the journal lost, new endings must still count as new.
	r.revision = max(r.revision, resume.After.Task, resume.After.Execution)
	earliest := revisionAt(time.Now().Add(-resume.Within))
	after := link.Revisions{Task: cmp.Or(resume.After.Task, earliest), Execution: cmp.Or(resume.After.Execution, earliest)}
	journalLost := resume.After.Task != 0 && resume.After.Task < r.emptyAt
	b := backlog{tasks: map[*Entry]bool{}, gap: journalLost || r.forgotten.Task > after.Task || r.forgotten.Execution > after.Execution}
	for _, entry := range r.entries {
		before := len(b.executions)
		for _, execution := range entry.executions {
			if execution.Revision > after.Execution {
				b.executions = append(b.executions, &execution.Execution)
			}
		}
		missed := entry.task.Revision+uint64(reportLag.Microseconds()) > after.Task
		if entry.task.State == link.Ended && (missed || len(b.executions) > before) {
			b.tasks[entry] = true
		}
	}
	for _, oldest := range r.ended() {
		if len(b.tasks) <= maxResumedTasks {
			break
		}
		delete(b.tasks, oldest)
		b.gap = true
	}
	slices.SortFunc(b.executions, func(a, b *link.Execution) int { return cmp.Compare(a.Revision, b.Revision) })
	return b
}

// reports returns what follows the snapshot.
func (b backlog) reports() (reports []link.Report) {
	if b.gap {
		reports = append(reports, link.Report{Gap: true})
	}
	for _, execution := range b.executions {
		reports = append(reports, link.Report{Execution: execution})
	}
	return reports
}
