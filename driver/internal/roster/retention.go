package roster

import (
	"slices"
	"time"

	"nereus/driver/internal/journal"
	"nereus/shared/link"
)

// Retention bounds the endings that are kept. A busy node has Count ordinary endings within minutes, so the unexpected
// ones among the older tasks have a Count of their own, and so have those among their executions.
type Retention struct {
	Age   time.Duration
	Count int
}

// executionsPerEnding is how many records of executions the latest endings may hold on average. Past that, the oldest
// lose their ordinary ones.
const executionsPerEnding = 2

// endings holds the ended tasks. One that is in none of the queues is forgotten, unless its open slot holds it or its
// snapshot is pending.
type endings struct {
	// latest are of any kind. Those that are pushed out and were unexpected move on to unexpected.
	latest, unexpected queue
	// withExecutions still have all their executions. Those that are pushed out keep only the unexpected ones, and if
	// there are any, move on to withUnexpectedExecutions.
	withExecutions, withUnexpectedExecutions queue
}

// queue holds entries, oldest first.
type queue struct {
	entries    []*Entry
	executions int // of all its entries; only counted in the queues that are bounded by that
}

func (q *queue) push(entry *Entry, executions int) {
	entry.holders++
	q.entries, q.executions = append(q.entries, entry), q.executions+executions
}

// trim takes out the oldest entries while the queue is over its bound, or they ended before a time.
func (r *Roster) trim(q *queue, tooLong func() bool, before time.Time, leave func(*Entry)) {
	for len(q.entries) > 0 && (tooLong() || q.entries[0].task.Verdict.Time.Before(before)) {
		entry := q.entries[0]
		q.entries[0], q.entries = nil, q.entries[1:]
		leave(entry)
		r.letGo(entry)
	}
}

// letGo forgets an entry once its last holder has let go of it.
func (r *Roster) letGo(entry *Entry) {
	if entry.holders--; entry.holders == 0 {
		r.forget(entry)
	}
}

// Expire forgets the endings that are past their age.
func (r *Roster) Expire(now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.trimEndings(now.Add(-r.retention.Age))
}

// retain adds an ending to those that are kept.
func (r *Roster) retain(entry *Entry) {
	entry.cancel()
	if entry.task.FinalSnapshot.Pending() {
		entry.holders++
	}
	r.endings.latest.push(entry, 0)
	r.endings.withExecutions.push(entry, len(entry.executions))
	r.trimEndings(time.Time{})
}

// trimEndings drops what is beyond the bounds, or ended before a time.
func (r *Roster) trimEndings(before time.Time) {
	e, count := &r.endings, r.retention.Count
	tooManyTasks := func(q *queue) func() bool { return func() bool { return len(q.entries) > count } }
	tooManyExecutions := func(q *queue, most int) func() bool {
		return func() bool { return len(q.entries) > count || len(q.entries) > 1 && q.executions > most }
	}
	r.trim(&e.withExecutions, tooManyExecutions(&e.withExecutions, executionsPerEnding*count), before, func(entry *Entry) {
		e.withExecutions.executions -= len(entry.executions)
		if entry.forgetExecutions(wasExpected); len(entry.executions) > 0 {
			e.withUnexpectedExecutions.push(entry, len(entry.executions))
		}
	})
	r.trim(&e.withUnexpectedExecutions, tooManyExecutions(&e.withUnexpectedExecutions, count), before, func(entry *Entry) {
		e.withUnexpectedExecutions.executions -= len(entry.executions)
		entry.forgetExecutions(hasEnded)
	})
	r.trim(&e.latest, tooManyTasks(&e.latest), before, func(entry *Entry) {
		if task := entry.task; !task.Verdict.Expected || !task.Settled { // Nomad's reason may yet make it unexpected
			e.unexpected.push(entry, 0)
		}
	})
	r.trim(&e.unexpected, tooManyTasks(&e.unexpected), before, func(*Entry) {})
}

func (r *Roster) forget(entry *Entry) {
	entry.forgotten = true
	delete(r.entries, entry.task.ID)
	r.byOtherID.remove(entry.task.AllocID, entry)
	r.byOtherID.remove(entry.task.JobID, entry)
	r.noteForgotten(link.Revisions{Task: entry.task.Revision})
	r.journal.Later(journal.DeleteTask(entry.task.ID))
}

// ended returns every task that has ended and is kept, oldest first. It needs mu.
func (r *Roster) ended() []*Entry {
	listed := map[*Entry]bool{}
	var all []*Entry
	for _, q := range []queue{r.endings.latest, r.endings.unexpected, r.endings.withUnexpectedExecutions} {
		for _, entry := range q.entries {
			if !listed[entry] {
				listed[entry], all = true, append(all, entry)
			}
		}
	}
	older := slices.SortedFunc(slices.Values(all[len(r.endings.latest.entries):]), byEnding)
	return slices.Concat(older, r.endings.latest.entries)
}

func byEnding(a, b *Entry) int { return a.task.Verdict.Time.Compare(b.task.Verdict.Time) }
