package api

import (
	"net/http"

	"nereus/coordinator/client"
	"nereus/coordinator/internal/explain"
	"nereus/coordinator/internal/jobs"
)

func (s *Server) lookup(w *exchange, r *http.Request) error {
	id := r.PathValue("id")
	if err := checkPath("id", id); err != nil {
		return err
	}
	switch explanation, found, err := explain.Lookup(r.Context(), s.coordinator, w.caller, id); {
	case err != nil:
		return err
	case !found:
		return refuse(http.StatusNotFound, "no node remembers a runner, execution, allocation or job %.100q", id)
	default:
		return w.answer(lookupOf(explanation))
	}
}

func lookupOf(e explain.Explanation) client.Lookup {
	lookup := client.Lookup{ID: e.ID, Kind: e.Kind, Verdict: e.Verdict, Runners: []client.Runner{}, Tasks: []client.Task{}, Timeline: e.Timeline}
	for _, record := range e.Records {
		if record.Runner {
			lookup.Runners = append(lookup.Runners, runnerWithExecutions(record))
		} else {
			lookup.Tasks = append(lookup.Tasks, taskOf(record.Task))
		}
	}
	return lookup
}

func (s *Server) job(w *exchange, r *http.Request) error {
	id, namespace := r.PathValue("id"), r.URL.Query().Get("namespace")
	if id == "" || namespace == "*" {
		return badRequest("id and namespace must name one job")
	}
	switch facts, found, err := jobs.Read(r.Context(), s.coordinator, namespace, id); {
	case err != nil:
		return err
	case !found:
		return refuse(http.StatusNotFound, "Nomad has no job %.200q", id)
	default:
		return w.answer(jobs.Account(facts))
	}
}
