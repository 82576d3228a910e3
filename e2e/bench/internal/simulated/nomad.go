package simulated

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"
	nomad "github.com/hashicorp/nomad/api"

	"nereus/shared/link"
)

const (
	// eventBacklog is how many slots a subscriber may fall behind before it is cut off.
	eventBacklog = 10_000
	heartbeat    = 10 * time.Second
	// startTime is about what a real container takes.
	startTime = 250 * time.Millisecond
)

func (w *World) routes() http.Handler {
	fixed := func(body string) http.HandlerFunc {
		return func(out http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(out, body) }
	}
	mux := http.NewServeMux()
	mux.Handle("GET /v1/operator/scheduler/configuration", fixed(`{"SchedulerConfig": {"MemoryOversubscriptionEnabled": true}}`))
	mux.Handle("PUT /v1/jobs/parse", fixed("{}"))
	mux.Handle("GET /v1/vars", fixed("[]"))
	mux.HandleFunc("PUT /v1/jobs", w.register)
	mux.HandleFunc("PUT /v1/job/{id}/dispatch", w.dispatch)
	mux.HandleFunc("GET /v1/event/stream", w.stream)
	mux.Handle("GET /v1/job/{id}", w.one(w.job))
	mux.Handle("GET /v1/node/{id}", w.one(w.node))
	mux.Handle("GET /v1/jobs", w.many(w.jobs))
	mux.Handle("GET /v1/nodes", w.many(w.nodes))
	mux.Handle("GET /v1/allocations", w.many(w.allocations))
	mux.Handle("GET /v1/job/{id}/allocations", w.many(w.allocations))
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

func (w *World) one(find func(id string) []byte) http.HandlerFunc {
	return func(out http.ResponseWriter, in *http.Request) {
		w.mu.Lock()
		found := find(in.PathValue("id"))
		w.mu.Unlock()
		if found == nil {
			http.Error(out, "job not found", http.StatusNotFound)
		}
		_, _ = out.Write(found)
	}
}

func (w *World) many(find func(id string) [][]byte) http.HandlerFunc {
	return func(out http.ResponseWriter, in *http.Request) {
		w.mu.Lock()
		found := find(in.PathValue("id"))
		w.mu.Unlock()
		writeList(out, found)
	}
}

func (w *World) job(id string) []byte {
	parentID, _, _ := strings.Cut(id, "/")
	switch parent := w.environments[parentID]; {
	case parent != nil && parentID == id:
		return encode(parent)
	case w.slots[id] != nil:
		return encode(w.slots[id].job(parent))
	}
	return nil
}

func (w *World) node(id string) []byte {
	for _, d := range w.drivers {
		if d.nodeID == id {
			return encode(d.record())
		}
	}
	return nil
}

func (w *World) nodes(string) (found [][]byte) {
	for _, d := range w.drivers {
		found = append(found, encode(d.record()))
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

func (w *World) allocations(jobID string) (found [][]byte) {
	if s := w.slots[jobID]; s != nil {
		return [][]byte{s.allocEntry}
	}
	if jobID == "" {
		for _, s := range w.slots {
			found = append(found, s.allocEntry)
		}
	}
	return found
}

func (w *World) register(out http.ResponseWriter, in *http.Request) {
	var request nomad.JobRegisterRequest
	if err := json.NewDecoder(in.Body).Decode(&request); err != nil {
		http.Error(out, err.Error(), http.StatusBadRequest)
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.index++
	job, index := request.Job, w.index
	job.Canonicalize()
	job.Status, job.CreateIndex, job.ModifyIndex, job.JobModifyIndex = new("running"), &index, &index, &index
	if old := w.environments[*job.ID]; old != nil {
		job.CreateIndex = old.CreateIndex
	}
	w.environments[*job.ID] = job
	fmt.Fprintf(out, `{"JobModifyIndex": %d}`, index)
}

func (w *World) dispatch(out http.ResponseWriter, in *http.Request) {
	var request nomad.JobDispatchRequest
	if err := json.NewDecoder(in.Body).Decode(&request); err != nil {
		http.Error(out, err.Error(), http.StatusBadRequest)
		return
	}
	environment, _ := strconv.Atoi(request.JobID[strings.LastIndexByte(request.JobID, '-')+1:])
	s := w.place(request, environment)
	fmt.Fprintf(out, `{"DispatchedJobID": %q}`, s.id)
	runner := link.Task{
		ID: s.runnerID, State: link.Starting, Name: "runner", AllocID: s.allocID, JobID: s.id, Namespace: nomad.DefaultNamespace,
		NodeID: s.node.nodeID, NodeName: s.node.name, Image: "simulated", Created: s.created, Runner: true, Environment: environment,
	}
	time.AfterFunc(startTime, func() { s.node.start(runner) })
}

// place makes a slot and announces its job, its placement and its start.
func (w *World) place(request nomad.JobDispatchRequest, environment int) *slot {
	w.mu.Lock()
	defer w.mu.Unlock()
	parent := w.environments[request.JobID]
	s := &slot{
		allocID: uuid.NewString(), runnerID: fmt.Sprint(environment, "-", uuid.NewString()), meta: maps.Clone(parent.Meta),
		node: w.drivers[len(w.slots)%len(w.drivers)], index: w.index + 1, created: time.Now(),
	}
	w.index += 3
	s.id = fmt.Sprintf("%s/dispatch-%d-%08x", request.JobID, s.created.Unix(), s.index)
	maps.Copy(s.meta, request.Meta)
	job := s.job(parent)
	s.jobEntry, s.allocEntry = encode(jobStub(job)), encode(s.allocation(true))
	w.slots[s.id] = s

	events := event(s.index, "Job", "JobRegistered", encode(job))
	events = append(events, event(s.index+1, "Allocation", "PlanResult", encode(s.allocation(false)))...)
	events = append(events, event(s.index+2, "Allocation", "AllocationUpdated", s.allocEntry)...)
	for subscriber := range w.subscribers {
		select {
		case subscriber <- events:
		default:
			close(subscriber)
			delete(w.subscribers, subscriber)
		}
	}
	return s
}

func (w *World) stream(out http.ResponseWriter, in *http.Request) {
	events := make(chan []byte, eventBacklog)
	w.mu.Lock()
	w.subscribers[events] = true
	w.mu.Unlock()
	defer func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.subscribers, events)
	}()
	beat := time.NewTicker(heartbeat)
	defer beat.Stop()
	for next, open := []byte("{}\n"), true; open; {
		_, _ = out.Write(next) // a broken connection ends the request's context
		if len(events) == 0 {
			_ = http.NewResponseController(out).Flush()
		}
		select {
		case next, open = <-events:
		case <-beat.C:
			next = []byte("{}\n")
		case <-in.Context().Done():
			return
		}
	}
}
