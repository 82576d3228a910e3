package cli

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
)

var sandboxed = client.EnvironmentSpec{Image: "python", PrewarmingPoolSize: 2, CPULimit: 20, MemoryLimit: 256, MaxPoolSize: 5, Runtime: "runsc", ProcessLimit: new(500)}

// holding stands in for a server with one environment, of id 1. Fields that a PUT leaves out stay as they are.
func holding(t *testing.T, spec client.EnvironmentSpec) (address string, stored func() client.EnvironmentSpec) {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /api/v1/execution-environments", func(w http.ResponseWriter, _ *http.Request) {
		assert.NoError(t, json.NewEncoder(w).Encode(client.EnvironmentList{Environments: []client.Environment{{ID: 1, EnvironmentSpec: spec}}}))
	})
	mux.HandleFunc("GET /api/v1/execution-environments/1", func(w http.ResponseWriter, _ *http.Request) {
		assert.NoError(t, json.NewEncoder(w).Encode(client.Environment{ID: 1, EnvironmentSpec: spec}))
	})
	mux.HandleFunc("PUT /api/v1/execution-environments/1", func(w http.ResponseWriter, r *http.Request) {
		spec.ProcessLimit = new(*spec.ProcessLimit) // the decoder writes through the pointer, which other tests share
		assert.NoError(t, json.NewDecoder(r.Body).Decode(&spec))
		w.WriteHeader(http.StatusNoContent)
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return server.URL, func() client.EnvironmentSpec { server.Close(); return spec }
}

func changed(change func(*client.EnvironmentSpec)) client.EnvironmentSpec {
	spec := sandboxed
	change(&spec)
	return spec
}

func TestApplyChangesOnlyWhatItsFlagsName(t *testing.T) {
	for flags, want := range map[string]client.EnvironmentSpec{
		"--memory 64":             changed(func(s *client.EnvironmentSpec) { s.MemoryLimit = 64 }),
		"--processes 0 --disk 50": changed(func(s *client.EnvironmentSpec) { s.ProcessLimit, s.DiskLimit = new(0), new(50) }),
		"--runtime=":              changed(func(s *client.EnvironmentSpec) { s.Runtime = "" }),
		"--max-pool 0":            changed(func(s *client.EnvironmentSpec) { s.MaxPoolSize = 0 }),
		"--pool 8":                changed(func(s *client.EnvironmentSpec) { s.PrewarmingPoolSize, s.MaxPoolSize = 8, 8 }),
		"--pool 8 --max-pool 9":   changed(func(s *client.EnvironmentSpec) { s.PrewarmingPoolSize, s.MaxPoolSize = 8, 9 }),
	} {
		t.Run(flags, func(t *testing.T) {
			address, stored := holding(t, sandboxed)
			_, stderr, code := nereus(t, "", strings.Fields("env apply 1 --no-wait --addr "+address+" "+flags)...)
			require.Zero(t, code, stderr)
			require.Equal(t, want, stored())
		})
	}
}

func TestImportKeepsTheFieldsThatItsSourceLacks(t *testing.T) {
	poseidons := func(poolSize int) client.EnvironmentSpec {
		return changed(func(s *client.EnvironmentSpec) {
			s.PrewarmingPoolSize, s.MaxPoolSize, s.Runtime, s.ProcessLimit = poolSize, 0, "", nil
		})
	}
	kata := changed(func(s *client.EnvironmentSpec) { s.MaxPoolSize, s.Runtime, s.ProcessLimit = 3, "kata", new(9) })
	for _, tc := range []struct {
		name         string
		theirs, want client.EnvironmentSpec
		result       string
	}{
		{"the same in Poseidon", poseidons(2), sandboxed, "unchanged"},
		{"a larger pool in Poseidon", poseidons(8), changed(func(s *client.EnvironmentSpec) { s.PrewarmingPoolSize, s.MaxPoolSize = 8, 8 }), "replaced"},
		{"other values in another Nereus", kata, kata, "replaced"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			source, _ := holding(t, tc.theirs)
			address, stored := holding(t, sandboxed)
			stdout, stderr, code := nereus(t, "", "env", "import", source, "--replace", "--addr", address)
			require.Zero(t, code, stderr)
			require.Contains(t, stdout, tc.result)
			require.Equal(t, tc.want, stored())
		})
	}
}

func TestImportFromSomethingElseIsAnError(t *testing.T) {
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, `{"status": "up"}`) }))
	defer other.Close()
	address, _ := holding(t, sandboxed)
	_, stderr, code := nereus(t, "", "env", "import", other.URL, "--addr", address)
	require.Equal(t, exitFailure, code)
	require.Contains(t, stderr, "lists no environments")
}
