package control

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"nereus/coordinator/internal/fleet"
	"nereus/coordinator/internal/nomad"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

// defineTimeout bounds a change that keeps losing to those of other coordinators.
const defineTimeout = 30 * time.Second

// Environments returns every environment. With fetch, it reads Nomad first.
func (c *Coordinator) Environments(ctx context.Context, fetch bool) ([]fleet.Pool, error) {
	if fetch {
		if err := c.list(ctx); err != nil {
			return nil, err
		}
	}
	if err := c.awaitEnvironments(ctx); err != nil {
		return nil, err
	}
	return c.pools(), nil
}

// Environment returns one environment. With fetch, it reads Nomad first.
func (c *Coordinator) Environment(ctx context.Context, id int, fetch bool) (pool fleet.Pool, err error) {
	if fetch {
		if _, err := c.readDefinition(ctx, id); err != nil {
			return pool, err
		}
	}
	if err := c.awaitEnvironments(ctx); err != nil {
		return pool, err
	}
	if err := c.confirmUnknown(ctx, id); err != nil {
		return pool, err
	}
	var found bool
	if c.view(func(f *fleet.Fleet) { pool, found = f.Pool(id) }); !found {
		err = fmt.Errorf("%w: %d", fleet.ErrUnknownEnvironment, id)
	}
	return pool, err
}

// Statistics returns every environment, or an error while their counts may be too low.
func (c *Coordinator) Statistics(ctx context.Context) ([]fleet.Pool, error) {
	if err := c.awaitComplete(ctx); err != nil {
		return nil, err
	}
	return c.pools(), nil
}

func (c *Coordinator) pools() (pools []fleet.Pool) {
	c.view(func(f *fleet.Fleet) { pools = f.Pools() })
	return pools
}

func (c *Coordinator) readDefinition(ctx context.Context, id int) (*fleet.Definition, error) {
	began := c.mark()
	definition, err := c.options.Nomad.Definition(ctx, id)
	if err == nil {
		c.update(func(f *fleet.Fleet) { f.Defined(began, id, definition) })
	}
	return definition, err
}

// ChangeEnvironment stores what change makes of the stored environment, which is nil for a new one. If another
// coordinator's change comes in between, it calls change again. Idle runners that no longer match are replaced; claimed ones
// are left alone.
func (c *Coordinator) ChangeEnvironment(
	ctx context.Context, id int, change func(stored *fleet.Environment) (fleet.Environment, error),
) (created bool, err error) {
	cluster, err := c.options.Nomad.Cluster(ctx)
	if err != nil {
		return false, err
	}
	var env fleet.Environment
	old, err := c.define(ctx, cluster, id, func(old *fleet.Definition) (_ *fleet.Environment, err error) {
		var stored *fleet.Environment
		if old != nil {
			stored = new(old.Environment)
		}
		env, err = change(stored)
		return &env, err
	})
	if err != nil {
		return false, err
	}
	c.refreshImageEverywhere(ctx, env)
	c.awaitPeers(ctx)
	return old == nil, nil
}

// define stores what choose makes of an environment's present definition, unless that is nil, and returns the old one.
func (c *Coordinator) define(
	ctx context.Context, cluster nomad.Cluster, id int, choose func(old *fleet.Definition) (*fleet.Environment, error),
) (old *fleet.Definition, err error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	ctx, cancel := context.WithTimeout(ctx, defineTimeout)
	defer cancel()
	err = Pacing.Do(ctx, func(err error) bool { return errors.Is(err, nomad.ErrConflict) }, func() error {
		old, err = c.defineOnce(ctx, cluster, id, choose)
		return err
	})
	return old, err
}

func (c *Coordinator) defineOnce(
	ctx context.Context, cluster nomad.Cluster, id int, choose func(old *fleet.Definition) (*fleet.Environment, error),
) (*fleet.Definition, error) {
	old, err := c.readDefinition(ctx, id)
	if err != nil {
		return nil, err
	}
	env, err := choose(old)
	if err != nil || env == nil {
		return old, err
	}
	definition, err := c.options.Nomad.Register(context.WithoutCancel(ctx), cluster, *env, old)
	if err != nil {
		return old, err
	}
	c.update(func(f *fleet.Fleet) { f.Defined(f.Mark(), id, &definition) })
	if old == nil || old.JobModifyIndex != definition.JobModifyIndex {
		c.log.Info("environment stored", "environment", id, "image", env.Image, "pool_size", env.PoolSize, "notice", definition.Notice)
	}
	return old, nil
}

// updateDefinitions rewrites the jobs that a change of Nomad's settings or of the coordinator's has outdated. Only the
// leader does, since coordinators have different settings while they are replaced in turn.
func (c *Coordinator) updateDefinitions(ctx context.Context) {
	cluster, err := c.options.Nomad.Cluster(ctx)
	if err != nil {
		c.noteFailure("check", "the environments' jobs", err)
		return
	}
	c.nomadStatus.change(func(s *NomadStatus) { s.Oversubscription = cluster.Oversubscription })
	var leads bool
	c.view(func(*fleet.Fleet) { leads = c.standing.leads() })
	outdated := func(stored *fleet.Definition) bool {
		return leads && stored != nil && stored.Halted == "" && !cluster.Current(*stored)
	}
	for _, pool := range c.pools() {
		if outdated(&pool.Definition) {
			_, err := c.define(ctx, cluster, pool.ID, func(stored *fleet.Definition) (*fleet.Environment, error) {
				if !outdated(stored) {
					return nil, nil
				}
				return &stored.Environment, nil
			})
			c.noteFailure("update", fleet.JobID(pool.ID), err)
		}
	}
}

// DeleteEnvironment removes an environment. Its claimed runners have ended on return, but for those out of reach.
func (c *Coordinator) DeleteEnvironment(ctx context.Context, id int) error {
	runners, err := c.undefine(ctx, id)
	if err != nil {
		return err
	}
	c.log.Info("environment deleted", "environment", id)
	c.awaitPeers(ctx)
	// The reconciler ends them too, and for as long as it takes. This only makes the answer wait for it.
	ctx, cancel := context.WithTimeout(ctx, c.Patience())
	defer cancel()
	var group errgroup.Group
	group.SetLimit(fanOut)
	for _, runner := range slices.DeleteFunc(runners, func(r fleet.Entry) bool { return !r.Linked }) {
		group.Go(func() error {
			_, _ = c.operate(ctx, runner.ID, link.End{RunnerID: runner.ID, Verdict: ownVerdict(verdict.Released, fleet.DeletedFact)})
			return nil
		})
	}
	return group.Wait()
}

// undefine removes an environment's job, and returns the runners that were claimed then.
func (c *Coordinator) undefine(ctx context.Context, id int) (runners []fleet.Entry, err error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	switch old, err := c.readDefinition(ctx, id); {
	case err != nil:
		return nil, err
	case old == nil:
		return nil, fmt.Errorf("%w: %d", fleet.ErrUnknownEnvironment, id)
	}
	if err := c.options.Nomad.Remove(context.WithoutCancel(ctx), id); err != nil {
		return nil, err
	}
	c.update(func(f *fleet.Fleet) {
		runners = f.ClaimedRunners(id)
		f.Defined(f.Mark(), id, nil)
	})
	return runners, nil
}
