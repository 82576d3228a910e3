package api

import (
	"cmp"
	"net/http"
	"slices"

	"nereus/coordinator/client"
	"nereus/coordinator/internal/caller"
	"nereus/coordinator/internal/fleet"
	"nereus/coordinator/internal/store"
	"nereus/shared/link"
)

// access says who may use a route. Its zero value admits nobody.
//
// Beyond that, a client reaches a route whose path has {runnerId} only for its own runners.
type access struct {
	// open routes need no token, and have no caller.
	open  bool
	roles []caller.Role
	// ofRecord marks a question about a runner's record, which a node may keep long after it has had slots.
	ofRecord bool
}

var (
	everybody    = access{open: true}
	anyCaller    = access{roles: caller.Roles}
	monitors     = access{roles: []caller.Role{caller.Admin, caller.Observer}}
	admins       = access{roles: []caller.Role{caller.Admin}}
	users        = access{roles: []caller.Role{caller.Admin, caller.Client}}
	recordOwners = access{roles: users.roles, ofRecord: true}
)

// errAskSuccessor is for a connection from before a reload. Its client may have a token that the reload has brought.
var errAskSuccessor = &client.Error{
	Status: http.StatusServiceUnavailable, Message: "the coordinator has been reloaded; repeat the request on a new connection", RetryAfter: briefPause,
}

// restrict lets only those through to a handler who have access, and tells it who has called.
func (s *Server) restrict(who access, serve handler) handler {
	if who.open {
		return serve
	}
	return func(w *exchange, r *http.Request) (err error) {
		if w.caller, err = s.guard.identify(w, r); err != nil {
			if client.StatusOf(err) == http.StatusUnauthorized && s.lifetime.handedOver.Load() {
				return errAskSuccessor
			}
			return err
		}
		if err := s.admit(who, w.caller, r); err != nil {
			w.discardBody(maxFilesSize)
			return err
		}
		return serve(w, r)
	}
}

func (s *Server) admit(who access, from caller.Caller, r *http.Request) error {
	if !slices.Contains(who.roles, from.Role) {
		return refuse(http.StatusForbidden, "token %s has the role %s, which may not use %s", from.Name, from.Role, r.Pattern)
	}
	runnerID := r.PathValue("runnerId")
	if runnerID == "" || from.Role == caller.Admin {
		return nil
	}
	ctx, cancel := s.withNodeDeadline(r)
	defer cancel()
	return s.coordinator.RequireOwner(ctx, from, runnerID, who.ofRecord)
}

// mayUse refuses an environment that is not among the caller's, whether or not it exists.
func (w *exchange) mayUse(environment int) error {
	if !w.caller.MayUse(environment) {
		return refuse(http.StatusForbidden, "token %s may not use environment %d, only %v", w.caller.Name, environment, w.caller.Environments)
	}
	return nil
}

// claimAs makes a claim the caller's.
func (w *exchange) claimAs(claim fleet.Claim) (fleet.Claim, error) {
	claim.Caller, claim.MaxRunners = w.caller.Name, w.caller.MaxRunners
	return claim, w.mayUse(claim.Environment)
}

// namedCaller returns the parameter by which an admin turns to what another caller has, or "".
func (w *exchange) namedCaller() (string, error) {
	switch name := w.request.URL.Query().Get("caller"); {
	case name == "":
		return "", nil
	case !link.ValidCaller(name):
		return "", badRequest("caller: %.80q is not the name of a token", name)
	case !w.caller.Owns(name):
		return "", refuse(http.StatusForbidden, "caller: token %s is no admin, and may name no other", w.caller.Name)
	default:
		return name, nil
	}
}

// owner returns the name whose snapshots and blobs a request is about: the caller's, or the one that an admin names.
func (w *exchange) owner() (string, error) {
	named, err := w.namedCaller()
	return cmp.Or(named, w.caller.Name), err
}

// share returns the caller's part of the store.
func (s *Server) share(w *exchange) *store.Share { return s.options.Store.Of(w.caller.Name) }

// poolsFor leaves out the environments that are closed to the caller. A client is shown only its own claims in the others.
func (s *Server) poolsFor(w *exchange, pools ...fleet.Pool) []fleet.Pool {
	if w.caller.Role != caller.Client {
		return pools
	}
	pools = slices.DeleteFunc(pools, func(pool fleet.Pool) bool { return !w.caller.MayUse(pool.ID) })
	own := s.coordinator.HoldingsOf(w.caller.Name)
	return each(pools, func(pool fleet.Pool) fleet.Pool {
		pool.Used, pool.Waiting, pool.Target, pool.Vacant = own.Runners[pool.ID], own.Waiting[pool.ID], pool.PoolSize, 0
		return pool
	})
}
