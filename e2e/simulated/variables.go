package simulated

import (
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	nomad "github.com/hashicorp/nomad/api"
)

// variable is stored as a token without management rights sees it, which is without its lock.
type variable struct {
	nomad.Variable
	lockID  string
	ttl     time.Duration
	renewed time.Time
}

// Variables returns the paths of Nomad's variables under a prefix.
func (w *World) Variables(prefix string) []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.variablePaths(prefix)
}

// WithoutLocks makes Nomad ignore the operations on locks, as 1.6 does.
func (w *World) WithoutLocks() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.withoutLocks = true
}

func (w *World) variablePaths(prefix string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(w.variables)), func(path string) bool { return !strings.HasPrefix(path, prefix) })
}

// onVariables serves a request under mu, once the locks that are over have ended. Nomad grants twice a lock's TTL.
func (w *World) onVariables(serve func(in *http.Request, body nomad.Variable) (status int, answer []byte)) http.HandlerFunc {
	return func(out http.ResponseWriter, in *http.Request) {
		var body nomad.Variable
		if in.Method == http.MethodPut {
			var ok bool
			if body, ok = decode[nomad.Variable](out, in); !ok {
				return
			}
		}
		body.Path = in.PathValue("id")
		w.mu.Lock()
		for _, v := range w.variables {
			if v.lockID != "" && time.Since(v.renewed) > 2*v.ttl {
				w.unlock(v)
			}
		}
		status, answer := serve(in, body)
		out.Header().Set("X-Nomad-Index", strconv.FormatUint(w.variablesIndex, 10))
		w.mu.Unlock()
		out.WriteHeader(status)
		_, _ = out.Write(answer)
	}
}

func (w *World) listVariables(in *http.Request, _ nomad.Variable) (int, []byte) {
	var found []*nomad.VariableMetadata
	for _, path := range w.variablePaths(in.URL.Query().Get("prefix")) {
		found = append(found, w.variables[path].Metadata())
	}
	return http.StatusOK, encode(found)
}

func (w *World) getVariable(_ *http.Request, asked nomad.Variable) (int, []byte) {
	if v := w.variables[asked.Path]; v != nil {
		return http.StatusOK, encode(&v.Variable)
	}
	return http.StatusNotFound, []byte("variable not found")
}

func (w *World) putVariable(in *http.Request, body nomad.Variable) (int, []byte) {
	old, query := w.variables[body.Path], in.URL.Query()
	holds := old != nil && old.lockID != "" && old.lockID == body.LockID()
	switch acquires := query.Has("lock-acquire") && !w.withoutLocks; {
	case query.Has("lock-renew") && holds:
		old.renewed = time.Now()
	case query.Has("lock-release") && holds:
		w.unlock(old)
	case query.Has("lock-renew"), query.Has("lock-release"):
		return http.StatusConflict, []byte("variable doesn't hold a lock")
	case len(body.Items) == 0 && !acquires:
		return http.StatusBadRequest, []byte("variable missing required Items object")
	default:
		if conflict := w.conflict(in, old); conflict != nil {
			return http.StatusConflict, conflict
		}
		w.storeVariable(body, acquires)
	}
	return w.getVariable(in, body)
}

func (w *World) storeVariable(body nomad.Variable, locked bool) {
	v := &variable{Variable: nomad.Variable{Path: body.Path, Items: body.Items, CreateIndex: w.index, ModifyIndex: w.index}}
	if old := w.variables[body.Path]; old != nil {
		v.CreateIndex = old.CreateIndex
	}
	if locked {
		v.lockID, v.renewed = body.Lock.ID, time.Now()
		v.ttl, _ = time.ParseDuration(body.Lock.TTL) // without one, the lock ends at once
	}
	w.variables[body.Path], w.variablesIndex = v, w.index
}

func (w *World) deleteVariable(in *http.Request, asked nomad.Variable) (int, []byte) {
	if conflict := w.conflict(in, w.variables[asked.Path]); conflict != nil {
		return http.StatusConflict, conflict
	}
	delete(w.variables, asked.Path)
	w.variablesIndex = w.index
	return http.StatusNoContent, nil
}

// conflict returns the answer to a write that a lock or its compare-and-set refuses, or nil. Any write costs a Raft index.
func (w *World) conflict(in *http.Request, old *variable) []byte {
	w.index++
	if old == nil {
		old = new(variable)
	}
	if cas := in.URL.Query().Get("cas"); old.lockID != "" || cas != "" && cas != strconv.FormatUint(old.ModifyIndex, 10) {
		return encode(&old.Variable)
	}
	return nil
}

func (w *World) unlock(v *variable) {
	w.index++
	v.lockID, v.ModifyIndex, w.variablesIndex = "", w.index, w.index
}
