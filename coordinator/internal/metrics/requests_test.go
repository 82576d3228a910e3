package metrics

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"
)

// series returns a counter's values or a histogram's sums, by their labels' values.
func series(t *testing.T, collector prometheus.Collector) map[string]float64 {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector)
	families, err := registry.Gather()
	require.NoError(t, err)
	values := map[string]float64{}
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			var name string
			for _, label := range metric.GetLabel() {
				name += " " + label.GetValue()
			}
			values[name[1:]] = metric.GetCounter().GetValue() + metric.GetHistogram().GetSampleSum()
		}
	}
	return values
}

func TestNoLabelIsTheClientsChoice(t *testing.T) {
	m, router := New(nil), http.NewServeMux()
	router.HandleFunc("GET /runners/{id}", func(http.ResponseWriter, *http.Request) {})
	router.HandleFunc("POST /run", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) })
	for _, request := range [][2]string{
		{"GET", "/runners/a"}, {"GET", "/runners/b?c=d"}, {"GET", "/runners//c"}, {"GET", "/absent"}, {"BREW", "/runners/a"}, {"POST", "/run"},
	} {
		m.Measure(router, httptest.NewRecorder(), httptest.NewRequest(request[0], request[1], nil))
	}
	left, leave := context.WithCancel(t.Context())
	leave()
	m.Measure(router, httptest.NewRecorder(), httptest.NewRequestWithContext(left, http.MethodPost, "/run", nil))
	require.Equal(t, map[string]float64{
		"GET /runners/{id} 200": 2, "GET /runners/{id} 307": 1, "other 404": 1, "other 405": 1, "POST /run 500": 1, "POST /run 499": 1,
	}, series(t, m.requests))
}

func TestAStreamCountsWhenItBegins(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, router := New(nil), http.NewServeMux()
		router.HandleFunc("GET /events", func(w http.ResponseWriter, _ *http.Request) {
			<-time.After(time.Second)
			for range 3 {
				_, _ = w.Write([]byte("event"))
				require.NoError(t, http.NewResponseController(w).Flush())
				require.Equal(t, map[string]float64{"GET /events 200": 1}, series(t, m.requests))
				<-time.After(time.Hour)
			}
		})
		m.Measure(router, httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/events", nil))
		require.Equal(t, map[string]float64{"GET /events": 1}, series(t, m.requestTime))
	})
}

func BenchmarkMeasure(b *testing.B) {
	m, w, r := New(nil), httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
	for b.Loop() {
		m.Measure(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}), w, r)
	}
}
