package control

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"nereus/coordinator/internal/fleet"
	"nereus/coordinator/internal/linkserver"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

// describeTimeout bounds how long one slow node holds up a question to all of them.
const describeTimeout = 3 * time.Second

// Record is a runner or plain task with its executions. Those are missing unless Linked is set.
type Record struct {
	fleet.Runner
	Executions []link.Execution
}

// Runners returns the runners and plain tasks in memory that keep accepts, in no order: all that live, and the recent
// endings. Keep must not call the coordinator.
func (c *Coordinator) Runners(keep func(fleet.Runner) bool) (runners []fleet.Runner) {
	c.read(func(f *fleet.Fleet) { runners = f.Tasks(keep) })
	return runners
}

// Runner returns a runner in any state, also long after its end, or a *GoneError if no node remembers it.
func (c *Coordinator) Runner(ctx context.Context, id string) (Record, error) {
	err := c.await(ctx, c.patience(), func(f *fleet.Fleet) error {
		if _, known := f.Task(id); known {
			return nil
		}
		return f.Uncertainty()
	})
	if record, found := c.find(ctx, id, true); found && record.Runner.Runner {
		return record, nil
	}
	if err == nil {
		err = &GoneError{RunnerID: id}
	}
	return Record{}, err
}

// find asks a task's own driver, or every driver for one that has left the coordinator's memory.
func (c *Coordinator) find(ctx context.Context, id string, executions bool) (Record, bool) {
	var held fleet.Runner
	var known bool
	var drivers []*linkserver.Link
	c.read(func(f *fleet.Fleet) {
		if held, known = f.Task(id); held.Linked {
			drivers = append(drivers, c.links[held.DriverID])
		}
	})
	if !known {
		drivers = c.allLinks()
	}
	records, _ := c.describe(ctx, drivers, link.Describe{ID: id, Executions: executions})
	if i := slices.IndexFunc(records, func(r Record) bool { return r.ID == id }); i >= 0 {
		return records[i], true
	}
	held.Linked = false
	return Record{Runner: held}, known
}

// Describe returns the tasks whose own id, allocation id or job id is id, or that ran the execution with that id, oldest
// first. If it finds none while a node cannot be asked, that is an error.
func (c *Coordinator) Describe(ctx context.Context, id string) ([]Record, error) {
	records, err := c.describe(ctx, c.allLinks(), link.Describe{ID: id, Executions: true})
	c.read(func(f *fleet.Fleet) {
		for _, held := range f.Tasks(func(r fleet.Runner) bool { return r.ID == id || r.AllocID == id || r.JobID == id }) {
			if !slices.ContainsFunc(records, func(r Record) bool { return r.ID == held.ID }) {
				held.Linked = false
				records = append(records, Record{Runner: held})
			}
		}
		err = errors.Join(err, f.Uncertainty())
	})
	if len(records) == 0 {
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
			if err != nil {
				return fmt.Errorf("%w: %w", fleet.ErrNodeUnreachable, err)
			}
			merged := c.merge(driver.DriverID, found)
			mu.Lock()
			defer mu.Unlock()
			records = append(records, merged...)
			return nil
		})
	}
	err := group.Wait()
	return records, err
}

// merge adds what the fleet knows to a driver's own records, and drops those that the driver has no right to.
func (c *Coordinator) merge(driverID string, found []linkserver.Description) (records []Record) {
	c.update(func(f *fleet.Fleet) {
		for _, description := range found {
			runner, ok := f.Merge(driverID, description.Task)
			if !ok {
				continue
			}
			for i, execution := range description.Executions {
				description.Executions[i] = refine(execution, runner)
			}
			records = append(records, Record{runner, description.Executions})
		}
	})
	return records
}

// Refine gives an execution that its runner's end cut off the best reason known for that end.
func (c *Coordinator) Refine(execution link.Execution) link.Execution {
	if execution.Verdict != nil && execution.Verdict.Reason == verdict.RunnerEnded {
		c.read(func(f *fleet.Fleet) {
			runner, _ := f.Task(execution.RunnerID)
			execution = refine(execution, runner)
		})
	}
	return execution
}

func refine(execution link.Execution, runner fleet.Runner) link.Execution {
	if v := execution.Verdict; v != nil && v.Reason == verdict.RunnerEnded && runner.Verdict != nil && v.RunnerReason != runner.Verdict.Reason {
		execution.Verdict = new(runner.Verdict.OfExecution())
	}
	return execution
}
