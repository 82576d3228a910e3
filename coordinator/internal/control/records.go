package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"nereus/coordinator/internal/caller"
	"nereus/coordinator/internal/fleet"
	"nereus/coordinator/internal/linkserver"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

const (
	// describeTimeout bounds how long one slow node holds up a question to all of them.
	describeTimeout = 3 * time.Second
	// fanOut bounds the calls to drivers that one request has under way.
	fanOut = 32
)

// Record is a runner or plain task with its executions. Those are missing unless Linked is set.
type Record struct {
	fleet.Entry
	Executions []link.Execution
}

// recordWithoutDriver returns what is known of a task whose driver has not answered.
func recordWithoutDriver(entry fleet.Entry) Record {
	entry.Linked = false
	return Record{entry, nil}
}

// ListRunners returns the runners and plain tasks in memory that keep accepts, in no order: all that live, and the recent
// endings. It fails while live runners may be missing. Keep must not call the coordinator.
func (c *Coordinator) ListRunners(ctx context.Context, keep func(fleet.Entry) bool) ([]fleet.Entry, error) {
	if err := c.awaitComplete(ctx); err != nil {
		return nil, err
	}
	if err := c.awaitReports(ctx); err != nil {
		return nil, err
	}
	return scan(c, c.fleet.Tasks(), keep), nil
}

// Runner returns a runner in any state, also long after its end, or a *GoneError if no node remembers it. Until the
// context's deadline, it waits for an unlinked node that may have it.
func (c *Coordinator) Runner(ctx context.Context, id string) (Record, error) {
	err := c.await(ctx, unlessLagging(func(f *fleet.Fleet) error {
		if held, known := f.Task(id); known {
			return knownBetterElsewhere(f, held)
		}
		return f.Uncertainty()
	}))
	// The wait may have used up the deadline, and a linked node may still know the runner as ended.
	before := c.journalOutOfReach()
	record, found, searchErr := c.find(context.WithoutCancel(ctx), id, true)
	if found && record.Runner {
		c.view(func(f *fleet.Fleet) { err = knownBetterElsewhere(f, record.Entry) })
		return record, err
	}
	return Record{}, cmp.Or[error](err, searchErr, before, c.journalOutOfReach(), c.goneUnknown(id))
}

// journalOutOfReach is asked before and after a search, since a node may link or unlink meanwhile.
func (c *Coordinator) journalOutOfReach() (err error) {
	c.view(func(f *fleet.Fleet) { err = f.JournalOutOfReach() })
	return err
}

// find asks a task's own driver, or every driver for a runner that has left the coordinator's memory. If it finds
// nothing, the error says whether a driver failed to answer.
func (c *Coordinator) find(ctx context.Context, id string, executions bool) (record Record, found bool, err error) {
	var held fleet.Entry
	var known bool
	var drivers []*linkserver.Link
	c.view(func(f *fleet.Fleet) {
		if held, known = f.Task(id); held.Linked {
			drivers = append(drivers, c.links[held.DriverID])
		}
	})
	worthSearching, generation := c.unknownRunners.worthSearching(soughtRunner{id: id})
	if !known && worthSearching {
		drivers = c.allLinks()
	}
	records, err := c.describe(ctx, drivers, link.Describe{ID: id, Executions: executions})
	switch i := slices.IndexFunc(records, func(r Record) bool { return r.ID == id }); {
	case i >= 0:
		return records[i], true, nil
	case known:
		return recordWithoutDriver(held), true, nil
	case worthSearching && err == nil:
		c.unknownRunners.add(soughtRunner{id: id}, generation)
	}
	return Record{}, false, err
}

// Describe returns the tasks whose own id, allocation id or job id is id, or that ran the execution with that id, oldest
// first. Of an open slot's runners, its allocation and job stand for the latest. If it finds none while a node cannot be
// asked, that is an error. What the caller may not see counts as not found.
func (c *Coordinator) Describe(ctx context.Context, from caller.Caller, id string) ([]Record, error) {
	before := c.journalOutOfReach()
	records, err := c.describe(ctx, c.allLinks(), link.Describe{ID: id, Executions: true})
	c.view(func(f *fleet.Fleet) {
		for _, held := range f.TasksNamed(id) {
			if !slices.ContainsFunc(records, func(r Record) bool { return r.ID == held.ID }) {
				records = append(records, recordWithoutDriver(held))
			}
		}
		err = errors.Join(err, cmp.Or(f.Uncertainty(), before, f.JournalOutOfReach()))
	})
	if records = slices.DeleteFunc(records, func(r Record) bool { return !from.Sees(r.Task) }); len(records) == 0 {
		return nil, err
	}
	slices.SortFunc(records, func(a, b Record) int { return a.Created.Compare(b.Created) })
	return records, nil
}

func (c *Coordinator) describe(ctx context.Context, drivers []*linkserver.Link, request link.Describe) ([]Record, error) {
	var mu sync.Mutex
	var records []Record
	var group errgroup.Group
	group.SetLimit(fanOut)
	for _, driver := range drivers {
		group.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, describeTimeout)
			defer cancel()
			found, err := driver.Describe(ctx, request)
			if err == nil && slices.ContainsFunc(found, c.aheadOfReports) {
				err = driver.CatchUp(ctx)
			}
			if err != nil {
				return fmt.Errorf("%w: %w", fleet.ErrNodeUnreachable, err)
			}
			for _, description := range found {
				if record, ok := c.merge(driver.DriverID, description); ok {
					mu.Lock()
					records = append(records, record)
					mu.Unlock()
				}
			}
			return nil
		})
	}
	err := group.Wait()
	return records, err
}

// merge adds what the fleet knows to a driver's own record. It returns false if the driver has no right to that task.
func (c *Coordinator) merge(driverID string, description linkserver.Description) (record Record, ok bool) {
	var entry fleet.Entry
	c.view(func(f *fleet.Fleet) { entry, ok = f.Merge(driverID, description.Task) })
	for i, execution := range description.Executions {
		if execution.Verdict != nil {
			description.Executions[i] = execution.AfterRunner(entry.Verdict)
		}
	}
	return Record{entry, description.Executions}, ok
}

// Refine gives an execution that its runner's end cut off the best reason known for that end.
func (c *Coordinator) Refine(execution link.Execution) link.Execution {
	if execution.Verdict != nil && execution.Verdict.Reason == verdict.RunnerEnded {
		c.view(func(f *fleet.Fleet) {
			runner, _ := f.Task(execution.RunnerID)
			execution = execution.AfterRunner(runner.Verdict)
		})
	}
	return execution
}
