package engine

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// The cluster tests have only one engine, and so see only one of the two forms.
func TestAMACAddressGoesWhereTheEnginesVersionWantsIt(t *testing.T) {
	const mac = "02:00:00:00:00:07"
	type endpoint struct{ MacAddress string }
	type request struct {
		MacAddress       string
		NetworkingConfig struct{ EndpointsConfig map[string]endpoint }
	}
	older, newer := request{MacAddress: mac}, request{}
	newer.NetworkingConfig.EndpointsConfig = map[string]endpoint{"default": {mac}}
	for version, want := range map[string]request{"1.43": older, "1.44": newer} {
		created := make(chan request, 1)
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Api-Version", version)
			if got := (request{}); json.NewDecoder(r.Body).Decode(&got) == nil {
				created <- got
				fmt.Fprint(w, "{}")
			}
		}))
		t.Cleanup(server.Close)
		client, err := New("tcp://"+server.Listener.Addr().String(), time.Minute)
		require.NoError(t, err)
		_, err = client.Create(t.Context(), Spec{Network: Network{MACAddress: mac}})
		require.NoError(t, err)
		require.Equal(t, want, <-created, version)
	}
}
