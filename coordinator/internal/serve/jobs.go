package serve

import (
	"fmt"
	"net/http"

	"nereus/coordinator/client"
	"nereus/coordinator/internal/api"
	"nereus/coordinator/internal/control"
	"nereus/coordinator/internal/jobs"
)

func jobHandler(coordinator *control.Coordinator) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		id, namespace := r.PathValue("id"), r.URL.Query().Get("namespace")
		if id == "" || namespace == "*" {
			api.WriteError(w, &client.Error{Status: http.StatusBadRequest, Message: "id and namespace must name one job"})
			return
		}
		facts, found, err := jobs.Read(r.Context(), coordinator, namespace, id)
		switch {
		case err != nil:
			api.WriteError(w, err)
		case !found:
			api.WriteError(w, &client.Error{Status: http.StatusNotFound, Message: fmt.Sprintf("Nomad has no job %.200q", id)})
		default:
			api.WriteJSON(w, http.StatusOK, jobs.Account(facts))
		}
	}
}
