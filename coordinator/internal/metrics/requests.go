package metrics

import (
	"cmp"
	"net/http"
	"strconv"
	"time"
)

const (
	// unknownRoute stands for every path and method that no route has, since those are the client's choice.
	unknownRoute = "other"
	// statusAbandoned stands for a failure that only follows from the client's leaving. No answer has it.
	statusAbandoned = 499
)

// Measure has a router serve a request, and counts that and its time when its answer begins. So a WebSocket, a stream of events
// or a download counts at once, and how long it then lasts is no latency.
func (m *Meters) Measure(router http.Handler, w http.ResponseWriter, r *http.Request) {
	answer := &measured{ResponseWriter: w, meters: m, request: r, arrived: time.Now()}
	router.ServeHTTP(answer, r)
	answer.count(http.StatusOK) // if the handler has set only headers
}

type measured struct {
	http.ResponseWriter
	meters   *Meters
	request  *http.Request
	arrived  time.Time
	answered bool
}

func (w *measured) WriteHeader(status int) {
	w.count(status)
	w.ResponseWriter.WriteHeader(status)
}

func (w *measured) Write(content []byte) (int, error) {
	w.count(http.StatusOK)
	return w.ResponseWriter.Write(content)
}

// Unwrap serves http.ResponseController.
func (w *measured) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *measured) count(status int) {
	if w.answered {
		return
	}
	w.answered = true
	if status >= http.StatusInternalServerError && w.request.Context().Err() != nil {
		status = statusAbandoned
	}
	route := cmp.Or(w.request.Pattern, unknownRoute) // the router has set it by now
	w.meters.requests.WithLabelValues(route, strconv.Itoa(status)).Inc()
	w.meters.requestTime.WithLabelValues(route).Observe(time.Since(w.arrived).Seconds())
}
