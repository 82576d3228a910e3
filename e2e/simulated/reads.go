package simulated

import (
	"fmt"
	"io"
	"net/http"
	"os"

	nomad "github.com/hashicorp/nomad/api"
)

func (w *World) routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("PUT /v1/jobs/parse", func(out http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(out, "{}") })
	mux.HandleFunc("PUT /v1/jobs", w.register)
	mux.HandleFunc("PUT /v1/job/{id}/dispatch", w.dispatch)
	mux.HandleFunc("DELETE /v1/job/{id}", w.deregister)
	mux.HandleFunc("PUT /v1/var/{id...}", w.onVariables(w.putVariable))
	mux.HandleFunc("DELETE /v1/var/{id...}", w.onVariables(w.deleteVariable))
	mux.HandleFunc("GET /v1/event/stream", w.stream)
	mux.Handle("GET /v1/operator/scheduler/configuration", w.one("scheduler", w.scheduler))
	mux.Handle("GET /v1/job/{id}", w.one("job", w.job))
	mux.Handle("GET /v1/node/{id}", w.one("node", w.node))
	mux.Handle("GET /v1/allocation/{id}", w.one("alloc", w.allocation))
	mux.Handle("GET /v1/var/{id...}", w.onVariables(w.getVariable))
	mux.Handle("GET /v1/jobs", w.many(w.jobs))
	mux.Handle("GET /v1/nodes", w.many(w.nodes))
	mux.Handle("GET /v1/vars", w.onVariables(w.listVariables))
	mux.Handle("GET /v1/allocations", w.many(w.unfinishedAllocations))
	mux.Handle("GET /v1/job/{id}/allocations", w.many(w.allocationsOf))
	mux.Handle("GET /v1/job/{id}/evaluations", w.many(func(string) [][]byte { return nil }))
	mux.HandleFunc("/", func(out http.ResponseWriter, in *http.Request) {
		fmt.Fprintln(os.Stderr, "  the simulated Nomad does not serve", in.Method, in.URL.Path)
		out.WriteHeader(http.StatusNotImplemented)
	})
	return http.HandlerFunc(func(out http.ResponseWriter, in *http.Request) {
		out.Header().Set("X-Nomad-Index", "1")
		out.Header().Set("X-Nomad-LastContact", "0")
		mux.ServeHTTP(out, in)
	})
}

// one and many serve what find returns for the id in the path. They call it under mu.
func (w *World) one(kind string, find func(id string) []byte) http.HandlerFunc {
	return func(out http.ResponseWriter, in *http.Request) {
		w.mu.Lock()
		found := find(in.PathValue("id"))
		w.mu.Unlock()
		if found == nil {
			http.Error(out, kind+" not found", http.StatusNotFound)
			return
		}
		_, _ = out.Write(found)
	}
}

func (w *World) many(find func(id string) [][]byte) http.HandlerFunc {
	return func(out http.ResponseWriter, in *http.Request) {
		w.mu.Lock()
		found := find(in.PathValue("id"))
		w.mu.Unlock()
		_, _ = io.WriteString(out, "[")
		for i, entry := range found {
			if i > 0 {
				_, _ = io.WriteString(out, ",")
			}
			_, _ = out.Write(entry)
		}
		_, _ = io.WriteString(out, "]")
	}
}

func (w *World) scheduler(string) []byte {
	return fmt.Appendf(nil, `{"SchedulerConfig": {"MemoryOversubscriptionEnabled": %t}}`, w.oversubscription)
}

func (w *World) job(id string) []byte {
	if job := w.environments[id]; job != nil {
		return encode(job)
	}
	if s := w.slots[id]; s != nil {
		return encode(s.job)
	}
	return nil
}

func (w *World) node(id string) []byte {
	for _, node := range w.Nodes {
		if node.id == id {
			return encode(node.record())
		}
	}
	return nil
}

func (w *World) allocation(id string) []byte {
	for _, s := range w.slots {
		if s.alloc.ID == id {
			return s.allocEntry
		}
	}
	return nil
}

func (w *World) nodes(string) (found [][]byte) {
	for _, node := range w.Nodes {
		found = append(found, encode(node.record()))
	}
	return found
}

func (w *World) jobs(string) (found [][]byte) {
	for _, job := range w.environments {
		found = append(found, encode(jobStub(job)))
	}
	for _, s := range w.slots {
		found = append(found, s.jobEntry)
	}
	return found
}

// unfinishedAllocations has the filter built in that the coordinator sends.
func (w *World) unfinishedAllocations(string) (found [][]byte) {
	for _, s := range w.slots {
		if s.alloc.ClientStatus != nomad.AllocClientStatusComplete {
			found = append(found, s.allocEntry)
		}
	}
	return found
}

func (w *World) allocationsOf(jobID string) [][]byte {
	if s := w.slots[jobID]; s != nil {
		return [][]byte{s.allocEntry}
	}
	return nil
}
