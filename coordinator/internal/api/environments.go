package api

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/http"
	"regexp"
	"slices"
	"strconv"

	"github.com/distribution/reference"

	"nereus/coordinator/client"
	"nereus/coordinator/internal/fleet"
)

var (
	runtimeName = regexp.MustCompile(`^[A-Za-z0-9._-]{0,100}$`)
	accountName = regexp.MustCompile(`^([A-Za-z_][A-Za-z0-9._-]{0,31})?$`)
)

func environmentID(r *http.Request) (int, error) {
	id, err := strconv.ParseUint(r.PathValue("environmentId"), 10, 31)
	if err != nil {
		return 0, errNoEnvironment
	}
	return int(id), nil
}

// requestedEnvironment checks the id in a body.
func requestedEnvironment(id *int) (int, error) {
	const field = "executionEnvironmentId"
	if err := required(field, id); err != nil {
		return 0, err
	}
	return *id, checkRange(field, *id, 0, math.MaxInt32)
}

func withoutBody(err error) error {
	if errors.Is(err, fleet.ErrUnknownEnvironment) {
		return errNoEnvironment
	}
	return err
}

// environmentAnswer is Poseidon's unless the client asks for the pool, or the pool cannot fill.
type environmentAnswer struct {
	client.Environment
	Pool *client.Pool `json:"pool,omitempty"`
}

// environmentView reads the parameters of the routes that show environments.
func (s *Server) environmentView(r *http.Request) (fetch bool, view func(fleet.Pool) environmentAnswer, err error) {
	q := queryOf(r)
	fetch, withPool := q.flag("fetch", false), q.flag("pool", false)
	nodes := s.coordinator.Status().Nodes
	return fetch, func(pool fleet.Pool) environmentAnswer {
		answer := environmentAnswer{Environment: environmentOf(pool, nodes)}
		if withPool || pool.Problem != "" {
			answer.Pool = &answer.Environment.Pool
		}
		return answer
	}, q.err
}

func (s *Server) listEnvironments(w *exchange, r *http.Request) error {
	fetch, view, err := s.environmentView(r)
	if err != nil {
		return err
	}
	pools, err := s.coordinator.Environments(r.Context(), fetch)
	if err != nil {
		return err
	}
	var list struct {
		Environments []environmentAnswer `json:"executionEnvironments"`
	}
	if pools = s.poolsFor(w, pools...); len(pools) > 0 { // Poseidon's empty list is null
		list.Environments = each(pools, view)
	}
	return w.answer(list)
}

func (s *Server) getEnvironment(w *exchange, r *http.Request) error {
	id, idErr := environmentID(r)
	fetch, view, err := s.environmentView(r)
	if err := cmp.Or(idErr, err, w.mayUse(id)); err != nil {
		return err
	}
	pool, err := s.coordinator.Environment(r.Context(), id, fetch)
	if err != nil {
		return withoutBody(err)
	}
	return w.answer(view(s.poolsFor(w, pool)[0]))
}

// environmentRequest tells a missing pool size from 0, which would empty the pool.
type environmentRequest struct {
	client.EnvironmentSpec
	PoolSize *int `json:"prewarmingPoolSize"`

	// Poseidon's clients do not know the fields below, and put an environment whenever it is saved. So one that is left
	// out keeps its stored value.
	MaxPoolSize  optional[int]    `json:"maxPoolSize"`
	Runtime      optional[string] `json:"runtime"`
	ProcessLimit optional[int]    `json:"processLimit"`
	DiskLimit    optional[int]    `json:"diskLimit"`
	User         optional[string] `json:"user"`
}

func (s *Server) putEnvironment(w *exchange, r *http.Request) error {
	id, err := environmentID(r)
	if err != nil {
		return err
	}
	var request environmentRequest
	if err := w.readBody(maxRequestSize, &request); err != nil {
		return err
	}
	if err := request.check(s.options.Ceilings); err != nil {
		return err
	}
	created, err := s.coordinator.ChangeEnvironment(r.Context(), id, func(stored *fleet.Environment) (fleet.Environment, error) {
		return request.replace(*cmp.Or(stored, &fleet.Environment{ID: id})), nil
	})
	if err != nil {
		return err
	}
	if created {
		w.WriteHeader(http.StatusCreated)
		return nil
	}
	return noContent(w)
}

// replace returns what a checked request makes of the stored environment.
func (r environmentRequest) replace(stored fleet.Environment) fleet.Environment {
	return fleet.Environment{
		ID: stored.ID, Image: r.Image, PoolSize: *r.PoolSize, CPUMHz: r.CPULimit, MemoryMB: r.MemoryLimit,
		Network: r.NetworkAccess, Ports: r.ExposedPorts,
		MaxPoolSize: r.MaxPoolSize.or(client.KeptMaxPoolSize(stored.MaxPoolSize, *r.PoolSize)), Runtime: r.Runtime.or(stored.Runtime),
		Processes: r.ProcessLimit.or(stored.Processes), DiskMB: r.DiskLimit.or(stored.DiskMB), User: r.User.or(stored.User),
	}
}

func (r environmentRequest) check(ceilings fleet.Ceilings) error {
	if err := cmp.Or(checkImage(r.Image), required("prewarmingPoolSize", r.PoolSize)); err != nil {
		return err
	}
	if r.MemoryLimit < fleet.MinMemoryMB {
		return badRequest("memoryLimit: %d MB is below the minimum of %d MB", r.MemoryLimit, fleet.MinMemoryMB)
	}
	if !runtimeName.MatchString(r.Runtime.value) {
		return badRequest("runtime: %.40q is not the name of a runtime", r.Runtime.value)
	}
	if user := r.User.value; !accountName.MatchString(user) || user == "root" {
		return badRequest("user: %.40q is not the name of an unprivileged account", user)
	}
	return cmp.Or(
		checkRange("prewarmingPoolSize", *r.PoolSize, 0, maxPoolSize),
		checkRange("maxPoolSize", cmp.Or(r.MaxPoolSize.value, *r.PoolSize), *r.PoolSize, maxPoolSize),
		checkRange("cpuLimit", r.CPULimit, 1, maxCPUMHz),
		checkRange("memoryLimit", r.MemoryLimit, fleet.MinMemoryMB, maxMemoryMB),
		checkPorts(r.ExposedPorts),
		checkCeiling("processLimit", r.ProcessLimit.value, ceilings.Processes, "max_process_limit"),
		checkCeiling("diskLimit", r.DiskLimit.value, ceilings.DiskMB, "max_disk_limit_mb"),
	)
}

func checkCeiling(field string, value, ceiling int, setting string) error {
	if value > ceiling {
		return badRequest("%s: %d is above the ceiling of %d, which the coordinator's setting %s gives", field, value, ceiling, setting)
	}
	return checkRange(field, value, 0, ceiling)
}

func checkPorts(ports []int) (err error) {
	for i := 0; err == nil && i < len(ports); i++ {
		field := fmt.Sprintf("exposedPorts[%d]", i)
		if slices.Contains(ports[:i], ports[i]) {
			return badRequest("%s: %d is listed twice", field, ports[i])
		}
		err = checkRange(field, ports[i], 0, math.MaxUint16)
	}
	return err
}

// checkImage also keeps out "${…}", which Nomad would interpolate.
func checkImage(image string) error {
	if image == "" {
		return badRequest("image: is required")
	}
	if _, err := reference.ParseAnyReference(image); err != nil {
		return badRequest("image: %.100q is not the name of an image: %.200s", image, err.Error())
	}
	return nil
}

func (s *Server) deleteEnvironment(w *exchange, r *http.Request) error {
	id, err := environmentID(r)
	if err != nil {
		return err
	}
	if err := s.coordinator.DeleteEnvironment(r.Context(), id); err != nil {
		return withoutBody(err)
	}
	return noContent(w)
}

func (s *Server) statistics(w *exchange, r *http.Request) error {
	pools, err := s.coordinator.Statistics(r.Context())
	if err != nil {
		return notKnownYet(err)
	}
	statistics := map[int]client.PoolStatistics{}
	for _, pool := range s.poolsFor(w, pools...) {
		statistics[pool.ID] = client.PoolStatistics{ID: pool.ID, PrewarmingPoolSize: pool.PoolSize, IdleRunners: pool.Idle, UsedRunners: pool.Used}
	}
	return w.answer(statistics)
}
