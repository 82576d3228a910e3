package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"

	"nereus/coordinator/internal/fleet"
	"nereus/coordinator/internal/linkserver"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

const (
	// describeTimeout bounds how long one slow node holds up a question to all of them.
	describeTimeout = 3 * time.Second
	// maxUnknownRunners bounds the ids that are remembered as unknown, so that a client's retries reach no node.
	maxUnknownRunners = 4096
	maxRunnerID       = 64
)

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

// ListRunners is Runners, or an error while live runners may be missing.
func (c *Coordinator) ListRunners(ctx context.Context, keep func(fleet.Runner) bool) (runners []fleet.Runner, err error) {
	err = c.onceComplete(ctx, func(f *fleet.Fleet) { runners = f.Tasks(keep) })
	return runners, err
}

// Runner returns a runner in any state, also long after its end, or a *GoneError if no node remembers it.
func (c *Coordinator) Runner(ctx context.Context, id string) (Record, error) {
	err := c.await(ctx, c.Patience(), func(f *fleet.Fleet) error {
		if _, known := f.Task(id); known {
			return nil
		}
		return f.Uncertainty()
	})
	record, found, searchErr := c.find(ctx, id, true)
	if found && record.Runner.Runner {
		return record, nil
	}
	return Record{}, cmp.Or[error](err, searchErr, &GoneError{RunnerID: id})
}

// find asks a task's own driver, or every driver for a runner that has left the coordinator's memory. If it finds
// nothing, the error says whether a driver failed to answer.
func (c *Coordinator) find(ctx context.Context, id string, executions bool) (record Record, found bool, err error) {
	var held fleet.Runner
	var known bool
	var drivers []*linkserver.Link
	var linksMade int
	c.read(func(f *fleet.Fleet) {
		linksMade = c.linksMade
		if held, known = f.Task(id); held.Linked {
			drivers = append(drivers, c.links[held.DriverID])
		} else if !known && isRunnerID(id) && !c.unknownRunners[id] {
			drivers = slices.Collect(maps.Values(c.links))
		}
	})
	records, err := c.describe(ctx, drivers, link.Describe{ID: id, Executions: executions})
	if i := slices.IndexFunc(records, func(r Record) bool { return r.ID == id }); i >= 0 {
		return records[i], true, nil
	}
	if known {
		held.Linked = false
		return Record{Runner: held}, true, nil
	}
	if err == nil && len(drivers) > 0 {
		c.read(func(*fleet.Fleet) {
			if len(c.unknownRunners) >= maxUnknownRunners {
				clear(c.unknownRunners)
			}
			if c.linksMade == linksMade { // or a driver has linked that was not asked
				c.unknownRunners[id] = true
			}
		})
	}
	return Record{}, false, err
}

// isRunnerID reports whether an id has the form in which drivers mint them.
func isRunnerID(id string) bool {
	environment, rest, _ := strings.Cut(id, "-")
	_, err := strconv.ParseUint(environment, 10, 31)
	return err == nil && len(id) <= maxRunnerID && uuid.Validate(rest) == nil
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
				if execution.Verdict != nil {
					description.Executions[i] = execution.AfterRunner(runner.Verdict)
				}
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
			execution = execution.AfterRunner(runner.Verdict)
		})
	}
	return execution
}
