// Package network makes the networks that Docker does not: a filtered one for runners, and a group's shared namespace.
package network

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"nereus/driver/internal/config"
	"nereus/driver/internal/engine"
)

const (
	bridgePrefix = "nereus-"
	nftTimeout   = 30 * time.Second
)

// Runners is a node's network for runners, with its firewall. Neither exists until a runner needs them.
type Runners struct {
	engine *engine.Client
	policy config.Runners
	log    hclog.Logger
	node   string // the driver's id
	name   string // of the engine's network, its bridge and the firewall's table

	mu       sync.Mutex
	applied  string // the rules last given to nft; empty while the network is unused
	listing  string // how nft listed them then
	watching *watcher
	// engineResolvers are from the last probe, and probedWith were the node's own then.
	engineResolvers, probedWith []netip.Addr

	probeIsCurrent, probing atomic.Bool

	problemMu sync.Mutex // apart from mu, so that Problem never waits for the engine
	problem   error
}

// NewRunners returns the network of the driver with that id. If an earlier driver left it in use, its firewall is
// set up and watched again.
func NewRunners(ctx context.Context, client *engine.Client, policy config.Runners, driverID string, log hclog.Logger) *Runners {
	sum := sha256.Sum256([]byte(driverID))
	r := &Runners{engine: client, policy: policy, log: log, node: driverID, name: fmt.Sprintf("%s%x", bridgePrefix, sum[:4])}
	if _, err := net.InterfaceByName(r.name); err == nil {
		listing, _ := r.list(ctx) // its runners keep their resolvers until a probe tells better
		r.engineResolvers = resolversIn(listing)
		r.repair(ctx)
	}
	return r
}

// Name returns the name of the engine's network.
func (r *Runners) Name() string { return r.name }

// Ensure sets up the firewall and then the network. It returns the servers that Docker passes a runner's queries to.
func (r *Runners) Ensure(ctx context.Context, supervisor string) ([]netip.Addr, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.filter(ctx); err != nil {
		return nil, err
	}
	if err := r.engine.EnsureBridge(ctx, r.name); err != nil {
		return nil, err
	}
	if _, err := net.InterfaceByName(r.name); err != nil {
		return nil, fmt.Errorf("runner.network: Docker is not in the driver's network namespace, so runners cannot be filtered: %w", err)
	}
	before := r.engineResolvers
	err := r.probeResolvers(ctx, supervisor) // after the bridge, without which no sweep would find a probe that is left behind
	if err == nil && !slices.Equal(before, r.engineResolvers) {
		err = r.filter(ctx)
	}
	return r.resolvers(), err
}

// Problem returns why runners with a network are unfiltered at present, if they are. It does not block.
func (r *Runners) Problem() error {
	r.problemMu.Lock()
	defer r.problemMu.Unlock()
	return r.problem
}

// Check returns why a running runner that should have a network must not be offered, if there is a reason.
func (r *Runners) Check(container engine.Container) error {
	if !slices.Contains(container.Networks, r.name) {
		return errors.New("the runner has lost its network")
	}
	return r.Problem()
}

// Close stops watching the firewall, and removes it with the network if no runner uses them.
func (r *Runners) Close(ctx context.Context) {
	r.mu.Lock()
	watching := r.watching
	r.mu.Unlock()
	if watching == nil {
		return
	}
	watching.stop()
	if r.engine.RemoveNetwork(ctx, r.name) == nil {
		_, _ = nft(ctx, "", "delete", "table", "inet", r.name) // without the bridge it matches nothing anyway
	}
}

func (r *Runners) repair(ctx context.Context) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.filter(ctx); err != nil {
		r.log.Error("runners with a network are unfiltered", "error", err)
	}
}

// filter installs the firewall's rules, and has them restored whenever something changes them. The caller holds mu.
func (r *Runners) filter(ctx context.Context) (err error) {
	ctx = context.WithoutCancel(ctx) // a caller who gives up is no problem of the firewall's
	if r.watching == nil {
		r.watching, err = watchFirewall(func() { r.repair(ctx) })
	}
	if err == nil {
		err = r.apply(ctx, rules(r.name, r.policy.AllowRanges, r.resolvers()))
	}
	if err != nil {
		err = fmt.Errorf("runner.network: set up the firewall, which needs root and the program nft: %w", err)
	}
	r.problemMu.Lock()
	defer r.problemMu.Unlock()
	r.problem = err
	return err
}

func (r *Runners) list(ctx context.Context) (string, error) {
	return nft(ctx, "", "--numeric", "list", "table", "inet", r.name)
}

func (r *Runners) apply(ctx context.Context, wanted string) error {
	if wanted == r.applied {
		if listing, err := r.list(ctx); err == nil && listing == r.listing {
			return nil
		}
		r.log.Warn("something changed the runners' firewall; restoring it", "table", r.name)
	}
	_, err := nft(ctx, wanted, "-f", "-")
	if err == nil {
		r.applied = wanted
		r.listing, err = r.list(ctx)
	}
	return err
}

func nft(ctx context.Context, input string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, nftTimeout)
	defer cancel()
	command := exec.CommandContext(ctx, "nft", args...)
	command.Stdin = strings.NewReader(input)
	output, err := command.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%w %s", err, bytes.TrimSpace(output))
	}
	return string(output), nil
}
