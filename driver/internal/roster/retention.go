package roster

import (
	"time"

	"nereus/driver/internal/journal"
	"nereus/shared/link"
)

// Retention bounds the endings that are kept.
type Retention struct {
	Age   time.Duration
	Count int
}

// executionsPerEnding is how many records of executions the endings may hold on average. Past that, the oldest endings
// lose theirs.
const executionsPerEnding = 2

// Expire forgets the endings that are past their age.
func (r *Roster) Expire(now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for len(r.ended) > 0 && now.Sub(r.ended[0].task.Verdict.Time) > r.retention.Age {
		r.forgetOldest()
	}
}

// retain adds an ending to those that are kept, and drops the oldest beyond the bounds.
func (r *Roster) retain(entry *Entry) {
	entry.cancel()
	r.ended, r.withExecutions = append(r.ended, entry), append(r.withExecutions, entry)
	r.executionCount += len(entry.executions)
	for len(r.ended) > r.retention.Count {
		r.forgetOldest()
	}
	for len(r.withExecutions) > 1 && r.executionCount > executionsPerEnding*r.retention.Count {
		r.forgetOldestExecutions()
	}
}

func (r *Roster) forgetOldest() {
	if len(r.withExecutions) == len(r.ended) {
		r.forgetOldestExecutions()
	}
	entry := shift(&r.ended)
	entry.forgotten = true
	delete(r.entries, entry.task.ID)
	r.byOtherID.remove(entry.task.AllocID, entry)
	r.byOtherID.remove(entry.task.JobID, entry)
	r.noteForgotten(link.Revisions{Task: entry.task.Revision})
	r.journal.Later(journal.DeleteTask(entry.task.ID))
}

func (r *Roster) forgetOldestExecutions() {
	entry := shift(&r.withExecutions)
	for _, execution := range entry.executions {
		entry.forgetExecution(execution)
	}
	r.executionCount -= len(entry.executions)
	entry.executions = nil
}

// shift removes and returns the first of a queue.
func shift(queue *[]*Entry) *Entry {
	first := (*queue)[0]
	(*queue)[0] = nil
	*queue = (*queue)[1:]
	return first
}
