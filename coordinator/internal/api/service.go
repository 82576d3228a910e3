package api

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"

	"nereus/coordinator/client"
	"nereus/coordinator/internal/fleet"
	"nereus/shared/version"
)

var errNotReady = &client.Error{
	Status: http.StatusServiceUnavailable, Code: client.NomadUnreachable, Message: "the environments have not been read from Nomad yet",
}

func (s *Server) version(w http.ResponseWriter, r *http.Request) error {
	return s.answer(w, r, version.Commit)
}

func (s *Server) live(w http.ResponseWriter, _ *http.Request) error { return noContent(w) }

// ready stays true while Nomad is away, because claims, executions and files do not need it.
func (s *Server) ready(w http.ResponseWriter, _ *http.Request) error {
	switch {
	case s.lifetime.draining.Err() != nil:
		return errShuttingDown
	case !s.coordinator.Ready():
		return errNotReady
	default:
		return noContent(w)
	}
}

func (s *Server) health(w http.ResponseWriter, r *http.Request) error {
	if !s.coordinator.Ready() {
		return errNotReady
	}
	pools, err := s.coordinator.Environments(r.Context(), false)
	if err != nil {
		return err
	}
	var depleted []string
	for _, pool := range pools {
		if float64(pool.Idle) < s.options.PoolThreshold*float64(pool.PoolSize) {
			depleted = append(depleted, fmt.Sprintf("environment %d has %d of %d idle runners", pool.ID, pool.Idle, pool.PoolSize))
		}
	}
	if depleted != nil {
		return &client.Error{Status: http.StatusServiceUnavailable, Code: client.PrewarmingPoolDepleting, Message: strings.Join(depleted, "; ")}
	}
	return noContent(w)
}

func (s *Server) status(w http.ResponseWriter, r *http.Request) error {
	status := s.coordinator.Status()
	var nodes []fleet.Node
	for _, node := range status.Nodes {
		if node.HasDriver || node.DriverID != "" {
			nodes = append(nodes, node)
		}
	}
	return s.answer(w, r, client.Status{
		Version: version.Number, Instance: s.coordinator.Instance(), Ready: status.Ready,
		Nomad: client.NomadStatus{
			Reachable: status.Ready && status.Nomad.Problem == "", LastList: status.Nomad.LastList,
			Problem: cmp.Or(status.Nomad.Problem, status.Nomad.StreamProblem), MemoryOversubscription: status.Nomad.Oversubscription,
		},
		Environments: each(status.Pools, environmentOf), Nodes: each(nodes, nodeOf),
	})
}
