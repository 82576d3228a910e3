package control

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"time"

	"nereus/coordinator/internal/fleet"
	"nereus/coordinator/internal/nomad"
)

// A client may write an environment on one coordinator, and claim from it on another before Nomad's event has come there. A
// claim must not ask Nomad. So it is the write that waits, until every coordinator's presence shows the same environments.

// peerPatience bounds that wait. It covers a peer without an event stream, which needs a round and a list.
const peerPatience = 3 * time.Second

var errPeerLags = errors.New("a coordinator does not have the change yet")

func digestOf(pools []fleet.Pool) string {
	sum := sha256.New()
	for _, pool := range pools {
		fmt.Fprintln(sum, pool.ID, pool.JobModifyIndex)
	}
	return fmt.Sprintf("%x", sum.Sum(nil)[:8])
}

// awaitPeers returns once the other coordinators know the environments as this one does, or have had the time to.
func (c *Coordinator) awaitPeers(ctx context.Context) {
	if !c.Ready() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, peerPatience)
	defer cancel()
	err := Pacing.Do(ctx, func(err error) bool { return errors.Is(err, errPeerLags) }, func() error {
		state, err := c.holdRound(ctx)
		digest := digestOf(c.pools())
		if err == nil && slices.ContainsFunc(state.Peers, func(peer nomad.Member) bool { return peer.Environments != digest }) {
			return errPeerLags
		}
		return err
	})
	if err != nil {
		c.log.Debug("a change to an environment may not have reached every coordinator", "error", err)
	}
}

// confirmUnknown reads an environment that this coordinator lacks, if another may have stored it while this one did not hear
// from Nomad. If Nomad cannot say, that is an error, since a 404 would be a guess.
func (c *Coordinator) confirmUnknown(ctx context.Context, id int) error {
	var doubtful bool
	c.view(func(f *fleet.Fleet) {
		if len(c.standing.Peers) > 0 {
			_, known := f.Pool(id)
			doubtful = !known
		}
	})
	if !doubtful {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, peerPatience)
	defer cancel()
	if _, err := c.readDefinition(ctx, id); err != nil {
		return fmt.Errorf("look whether another coordinator has stored environment %d: %w", id, err)
	}
	return nil
}
