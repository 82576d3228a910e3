package api

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"

	"nereus/coordinator/client"
	"nereus/coordinator/internal/caller"
	"nereus/coordinator/internal/fleet"
	"nereus/shared/version"
)

var errNotReady = &client.Error{
	Status: http.StatusServiceUnavailable, Code: client.NomadUnreachable, Message: "the environments have not been read from Nomad yet",
}

func (s *Server) version(w *exchange, r *http.Request) error {
	return w.answer(version.Commit)
}

func (s *Server) live(w *exchange, _ *http.Request) error { return noContent(w) }

func (s *Server) ready(w *exchange, _ *http.Request) error {
	if err := s.readiness(); err != nil {
		return err
	}
	return noContent(w)
}

// readiness holds while Nomad is away, because claims, executions and files do not need it.
func (s *Server) readiness() error {
	switch {
	case s.lifetime.ready.Err() != nil:
		return errShuttingDown
	case !s.coordinator.Ready():
		return errNotReady
	default:
		return nil
	}
}

func (s *Server) health(w *exchange, r *http.Request) error {
	if err := s.readiness(); err != nil {
		return err
	}
	pools, err := s.coordinator.Environments(r.Context(), false)
	if err != nil {
		return err
	}
	var depleted []string
	for _, pool := range pools {
		if float64(pool.Idle) < s.options.PoolThreshold*float64(pool.PoolSize) {
			depleted = append(depleted, describeDepleted(pool))
		}
	}
	if depleted != nil {
		return &client.Error{Status: http.StatusServiceUnavailable, Code: client.PrewarmingPoolDepleting, Message: strings.Join(depleted, "; ")}
	}
	return noContent(w)
}

func describeDepleted(pool fleet.Pool) string {
	text := fmt.Sprintf("environment %d has %d of %d idle runners", pool.ID, pool.Idle, pool.PoolSize)
	if pool.Uncounted > 0 {
		text += fmt.Sprintf(", and %d slots on nodes that have not linked yet", pool.Uncounted)
	}
	return text
}

func (s *Server) status(w *exchange, r *http.Request) error {
	s.coordinator.AwaitStart(r.Context())
	status := s.coordinator.Status()
	var nodes []fleet.Node
	for _, node := range status.Nodes {
		if node.HasDriver || node.DriverID != "" {
			nodes = append(nodes, node)
		}
	}
	answer := client.Status{
		Caller:  callerOf(w.caller),
		Version: version.Number, Instance: s.coordinator.Instance(), Ready: status.Ready,
		Incomplete: status.Incomplete, LinkProblem: status.LinkProblem,
		Nomad: client.NomadStatus{
			Reachable: status.Ready && status.Nomad.Problem == "", LastList: status.Nomad.LastList,
			Problem: cmp.Or(status.Nomad.Problem, status.Nomad.StreamProblem), MemoryOversubscription: status.Nomad.Oversubscription,
		},
		Environments: each(s.poolsFor(w, status.Pools...), func(pool fleet.Pool) client.Environment { return environmentOf(pool, nodes) }),
		Nodes:        each(nodes, nodeOf),
		Coordinators: coordinatorsOf(status), Leads: status.Lead.Leads, Leader: status.Lead.Leader,
		Alone: status.Lead.Alone, LeadProblem: status.Lead.Problem,
	}
	if w.caller.Role == caller.Client { // a node's counts are of all callers' runners
		answer.Nodes = []client.Node{}
	}
	return w.answer(answer)
}
