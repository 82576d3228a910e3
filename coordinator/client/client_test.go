package client

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"
)

// recorded returns a client whose requests are noted, and are answered by their parameter after.
func recorded(t *testing.T, answers map[string]string) (api *Client, requests chan string) {
	requests = make(chan string, 100)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests <- r.Method + " " + r.RequestURI[len(BasePath):]
		_, _ = w.Write([]byte(answers[r.FormValue("after")]))
	}))
	t.Cleanup(server.Close)
	return New(server.URL, ""), requests
}

func errorOf[T any](_ T, err error) error { return err }

func TestAnIDThatWouldLeadToAnotherRouteIsNotSent(t *testing.T) {
	api, requests := recorded(t, nil)
	ctx := t.Context()
	for _, id := range []string{"", ".", ".."} {
		for kind, errs := range map[string][]error{
			"runner":    {api.Release(ctx, id), api.UpdateFiles(ctx, id, FileUpdate{}), errorOf(api.Attach(ctx, id, "e", AttachOptions{}))},
			"execution": {errorOf(api.Cancel(ctx, "r", id))},
			"snapshot":  {api.DeleteSnapshot(ctx, id)},
			"blob":      {api.DeleteBlob(ctx, id)},
			"job":       {errorOf(api.Job(ctx, "", id))},
			"lookup":    {errorOf(api.Lookup(ctx, id))},
		} {
			for _, err := range errs {
				require.ErrorContains(t, err, kind+" id", "%q", id)
			}
		}
	}
	require.Empty(t, requests)
}

func TestEachPageOfAnothersListNamesItsCaller(t *testing.T) {
	api, requests := recorded(t, map[string]string{
		"": `{"snapshots": [{"snapshotId": "a"}], "next": "a"}`, "a": `{"snapshots": [{"snapshotId": "b"}]}`,
	})
	all, err := api.Of("course").AllSnapshots(t.Context(), SnapshotFilter{})
	require.NoError(t, err)
	require.Equal(t, []Snapshot{{ID: "a"}, {ID: "b"}}, all)
	require.NoError(t, api.DeleteSnapshot(t.Context(), "a"))
	for _, want := range []string{"GET /snapshots?caller=course", "GET /snapshots?after=a&caller=course", "DELETE /snapshots/a"} {
		require.Equal(t, want, <-requests)
	}
}
