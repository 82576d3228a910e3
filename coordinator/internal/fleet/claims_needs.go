package fleet

import (
	"errors"
	"fmt"

	"nereus/shared/link"
)

// needs is what a claim asks of its runner. Any runner meets the zero value.
type needs struct {
	isolation, snapshots, keepAlive bool
	// image is that of the snapshot which the runner is to begin with.
	image link.Digest
}

func (c Claim) needs() needs {
	return needs{
		isolation: c.Isolation, snapshots: c.SnapshotOnEnd || c.From != "", keepAlive: c.KeepAlive != "", image: c.Packed.ImageDigest,
	}
}

// unmetBy returns nil for a runner that will do.
func (n needs) unmetBy(t *task) error {
	switch {
	case n.isolation && t.StepRoom == nil:
		return ErrCannotIsolate
	case n.snapshots && t.ImageDigest == "":
		return ErrCannotSnapshot
	case n.keepAlive && t.driver.peer.Version < link.SnapshotsVersion:
		return ErrCannotKeepAlive
	case n.image != "" && t.ImageDigest != n.image:
		return ErrOtherImage
	default:
		return nil
	}
}

// misfit says why none of a pool's idle runners will do for a claim. It returns nil if one will, or if none is idle.
func (s *stock) misfit(claim Claim) error {
	var why error
	var runner *task
	wanted := claim.needs()
	for e := s.byPhase[idle].Front(); e != nil; e = e.Next() {
		candidate := slotAt(e).survey.occupant
		if err := wanted.unmetBy(candidate); err == nil {
			return nil
		} else if !errors.Is(why, ErrOtherImage) { // in a mixed pool, that says the most
			why, runner = err, candidate
		}
	}
	switch {
	case why == nil:
		return nil
	case errors.Is(why, ErrOtherImage):
		return fmt.Errorf("%w: it was taken on %s (%s), and environment %d has %s (%s)",
			why, claim.Packed.Image, claim.Packed.ImageDigest, claim.Environment, runner.Image, runner.ImageDigest)
	default:
		return fmt.Errorf("%w in environment %d", why, claim.Environment)
	}
}

// hopeless returns a claim's misfit if waiting would not help. Otherwise its pool starts a further runner for it, which Nomad may
// place on a node that will do.
func (c *Claims) hopeless(claim Claim, stock *stock, definition *Definition) error {
	err := stock.misfit(claim)
	noneDirect, mayHelp := stock.bySandbox[link.Direct] == 0, true
	switch {
	case definition == nil:
	case errors.Is(err, ErrOtherImage):
		mayHelp = stock.count(idle) < definition.PoolSize
	case errors.Is(err, ErrCannotIsolate):
		mayHelp = !noneDirect
	case errors.Is(err, ErrCannotSnapshot) && noneDirect && definition.Runtime != "":
		mayHelp = false
	default:
		mayHelp = c.runners.anyNodeMeets(claim.needs())
	}
	if mayHelp {
		return nil
	}
	return err
}

// anyNodeMeets reports whether a linked driver is recent enough for the needs, and has the sandbox for them.
func (d *Directory) anyNodeMeets(n needs) bool {
	for _, host := range d.drivers {
		if host.linked && host.peer.Version >= link.SnapshotsVersion && (!n.snapshots || host.report.Sandbox == link.Direct) {
			return true
		}
	}
	return false
}
