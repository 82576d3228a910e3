package network

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"

	"nereus/driver/internal/engine"
)

// probeID stands in the place of a sandbox's id for the container that shows the engine's resolvers.
func (r *Runners) probeID() string { return "resolvers_" + r.name }

// EngineChanged says that Docker has started or was reloaded, and so may have other resolvers.
func (r *Runners) EngineChanged() { r.probeIsCurrent.Store(false) }

// resolvers returns the servers that Docker passes a runner's queries to. The caller holds mu.
func (r *Runners) resolvers() []netip.Addr {
	if len(r.policy.DNSServers) > 0 {
		return r.policy.DNSServers
	}
	others := slices.DeleteFunc(nodeResolvers(), func(server netip.Addr) bool { return slices.Contains(r.engineResolvers, server) })
	return slices.Concat(r.engineResolvers, others)
}

// probeResolvers finds the resolvers of Docker's `dns` setting, unless they are known. The API does not tell them, but a
// container without a network has them in its resolv.conf, or else the node's. The caller holds mu.
func (r *Runners) probeResolvers(ctx context.Context, supervisor string) error {
	node := nodeResolvers()
	if len(r.policy.DNSServers) > 0 || r.probeIsCurrent.Swap(true) && slices.Equal(node, r.probedWith) {
		return nil
	}
	r.probing.Store(true)
	defer r.probing.Store(false)
	ctx = context.WithoutCancel(ctx) // Docker finishes a call even if its caller gives up
	probe, _, err := ensureHolder(ctx, r.engine, supervisor, engine.Spec{
		Name: holderName(r.probeID()), Labels: map[string]string{sandboxLabel: r.probeID(), sandboxNodeLabel: r.node},
		Runtime: engine.StockRuntime, Network: engine.Network{Mode: "none"},
	})
	var content []byte
	if err == nil {
		content, err = r.engine.ReadFile(ctx, probe.ID, "/etc/resolv.conf")
		err = errors.Join(err, r.engine.Remove(ctx, probe.ID))
	}
	if err != nil {
		r.EngineChanged()
		return engine.MarkRetryable(fmt.Errorf("runner.network: find Docker's resolvers: %w", err))
	}
	r.engineResolvers, r.probedWith = nameservers(string(content)), node
	return nil
}

var resolverRule = regexp.MustCompile(`ip daddr (\S+) .*dport 53 accept`)

// resolversIn returns those that a listing of the firewall lets runners reach.
func resolversIn(listing string) (servers []netip.Addr) {
	for _, rule := range resolverRule.FindAllStringSubmatch(listing, -1) {
		if server, err := netip.ParseAddr(rule[1]); err == nil {
			servers = append(servers, server)
		}
	}
	return servers
}
