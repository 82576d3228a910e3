package faults_test

import (
	"bufio"
	"bytes"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
)

// meddle puts a handler between the coordinators and Nomad. It gets Nomad as the next handler.
func (s scene) meddle(handle func(w http.ResponseWriter, r *http.Request, nomad http.Handler)) {
	s.T.Helper()
	proxy := &httputil.ReverseProxy{
		FlushInterval: -1,
		ErrorHandler:  func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) },
		Transport:     &http.Transport{DisableCompression: true, MaxIdleConnsPerHost: 1000},
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(&url.URL{Scheme: "http", Host: s.Servers[0].HTTP})
			r.Out.Header.Del("Accept-Encoding")
		},
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { handle(w, r, proxy) }))
	s.T.Cleanup(func() {
		s.Must(s.Close())
		server.Close()
	})
	s.restartCoordinator("NOMAD_ADDR=" + server.URL)
	s.AwaitCoordinators()
}

func isEventStream(r *http.Request) bool { return r.URL.Path == "/v1/event/stream" }
func isDispatch(r *http.Request) bool    { return strings.HasSuffix(r.URL.Path, "/dispatch") }
func isList(r *http.Request) bool {
	return r.Method == http.MethodGet && (r.URL.Path == "/v1/jobs" || r.URL.Path == "/v1/allocations")
}

// hold has Nomad answer a request, and keeps the answer from the coordinator until deliver is called.
func hold(r *http.Request, nomad http.Handler) (deliver func(http.ResponseWriter)) {
	answer := httptest.NewRecorder()
	nomad.ServeHTTP(answer, r)
	return func(w http.ResponseWriter) { relay(answer, w) }
}

func relay(answer *httptest.ResponseRecorder, w http.ResponseWriter) {
	maps.Copy(w.Header(), answer.Header())
	w.WriteHeader(answer.Code)
	_, _ = answer.Body.WriteTo(w) // the coordinator may have given up
}

// garbler passes on what garble makes of each line of the event stream.
type garbler struct {
	http.ResponseWriter
	garble  func(line []byte) [][]byte
	partial []byte
}

func (g *garbler) Write(data []byte) (int, error) {
	g.partial = append(g.partial, data...)
	for bytes.Contains(g.partial, []byte("\n")) {
		length, _, _ := bufio.ScanLines(g.partial, false)
		line := bytes.Clone(g.partial[:length])
		g.partial = g.partial[length:]
		if _, err := g.ResponseWriter.Write(bytes.Join(g.garble(line), nil)); err != nil {
			return 0, err
		}
	}
	return len(data), nil
}

func (g *garbler) Unwrap() http.ResponseWriter { return g.ResponseWriter }
