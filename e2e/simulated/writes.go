package simulated

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strconv"
	"strings"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"nereus/shared/link"
)

// startTime is about what a real container takes.
const startTime = 250 * time.Millisecond

// decode reads a request's body, or else refuses the request.
func decode[T any](out http.ResponseWriter, in *http.Request) (body T, ok bool) {
	err := json.NewDecoder(in.Body).Decode(&body)
	if err != nil {
		http.Error(out, err.Error(), http.StatusBadRequest)
	}
	return body, err == nil
}

func (w *World) register(out http.ResponseWriter, in *http.Request) {
	request, ok := decode[nomad.JobRegisterRequest](out, in)
	if !ok {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	job := request.Job
	job.Canonicalize()
	job.Status, job.CreateIndex = new("running"), new(w.index+1)
	var oldIndex uint64
	if old := w.environments[*job.ID]; old != nil {
		job.CreateIndex, oldIndex = old.CreateIndex, *old.JobModifyIndex
	}
	if request.EnforceIndex && request.JobModifyIndex != oldIndex {
		http.Error(out, nomad.RegisterEnforceIndexErrPrefix+": the job has changed", http.StatusInternalServerError)
		return
	}
	w.environments[*job.ID] = job
	w.jobChanged(job, "JobRegistered")
	fmt.Fprintf(out, `{"JobModifyIndex": %d}`, w.index)
}

func (w *World) dispatch(out http.ResponseWriter, in *http.Request) {
	request, ok := decode[nomad.JobDispatchRequest](out, in)
	if !ok {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	parent, token := w.environments[request.JobID], in.URL.Query().Get("idempotency_token")
	if parent == nil {
		http.Error(out, "parameterized job not found", http.StatusInternalServerError)
		return
	}
	s := w.dispatched[token]
	if s == nil {
		job, id := *parent, fmt.Sprintf("%s/dispatch-%d-%08x", request.JobID, time.Now().Unix(), w.index)
		job.ID, job.Name, job.ParentID, job.Meta, job.Dispatched = &id, &id, parent.ID, maps.Clone(parent.Meta), true
		maps.Copy(job.Meta, request.Meta)
		environment, _ := strconv.Atoi(request.JobID[strings.LastIndexByte(request.JobID, '-')+1:])
		s = w.place(&job, link.Task{ID: newRunnerID(environment), Name: "runner", Runner: true, Environment: environment})
		w.dispatched[token] = s
		time.AfterFunc(startTime, func() { w.startUnlessStopped(s) })
	}
	fmt.Fprintf(out, `{"DispatchedJobID": %q}`, s.task.JobID)
}

func (w *World) startUnlessStopped(s *slot) {
	w.mu.Lock()
	stopped := *s.job.Stop
	w.mu.Unlock()
	if !stopped {
		s.node.start(s.task, s.open)
	}
}

func (w *World) deregister(out http.ResponseWriter, in *http.Request) {
	id, purge := in.PathValue("id"), in.URL.Query().Get("purge") == "true"
	w.mu.Lock()
	job, s := w.environments[id], w.slots[id]
	if s != nil {
		job = s.job
	}
	if job != nil {
		job.Stop, job.Status = new(true), new("dead")
		w.jobChanged(job, "JobDeregistered")
	}
	if s != nil {
		s.jobEntry = encode(jobStub(job))
	}
	if purge {
		delete(w.environments, id)
		delete(w.slots, id)
	}
	w.mu.Unlock()
	if s != nil {
		w.kill(s, func(alloc *nomad.AllocationListStub) {
			alloc.DesiredStatus, alloc.DesiredDescription = nomad.AllocDesiredStatusStop, "alloc not needed due to job update"
		})
	}
	_, _ = io.WriteString(out, "{}")
}
