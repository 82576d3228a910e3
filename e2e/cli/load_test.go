package cli_test

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/shared/retry"
)

// connect returns a client with connections of its own, which it keeps alive.
func (c certificates) connect(t *testing.T, address string) *client.Client {
	authority, err := os.ReadFile(c.ca)
	require.NoError(t, err)
	roots := x509.NewCertPool()
	require.True(t, roots.AppendCertsFromPEM(authority))
	api := client.New(address, token)
	api.HTTP.Transport = &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}
	return api
}

// load is clients that never repeat a request. Each failure fails the test.
type load struct {
	t      *testing.T
	rounds [3]atomic.Int64 // by client
	stop   func()
}

// startLoad uses environment 1.
func startLoad(t *testing.T, connect func() *client.Client) *load {
	const pace = 200 * time.Millisecond
	l := &load{t: t}
	ctx, cancel := context.WithCancel(context.Background())
	var clients sync.WaitGroup
	l.stop = func() {
		cancel()
		clients.Wait()
	}
	t.Cleanup(l.stop)
	for i := range l.rounds {
		api, round := connect(), useRunner
		if i == 0 {
			round = runOnce
		}
		clients.Go(func() {
			for retry.Wait(ctx, pace) == nil && assert.NoError(t, round(context.WithoutCancel(ctx), api), "under load") {
				l.rounds[i].Add(1)
			}
		})
	}
	return l
}

func useRunner(ctx context.Context, api *client.Client) error {
	claim, err := api.Claim(ctx, client.ClaimRequest{EnvironmentID: 1})
	if err != nil {
		return err
	}
	copied := api.UpdateFiles(ctx, claim.RunnerID, client.FileUpdate{Copy: []client.File{{Path: "id", Content: []byte(claim.RunnerID)}}})
	result, err := api.Exec(ctx, claim.RunnerID, client.Command("cat id"))
	return errors.Join(copied, cmp.Or(err, expect(claim.RunnerID, result.Stdout)), api.Release(ctx, claim.RunnerID))
}

func runOnce(ctx context.Context, api *client.Client) error {
	result, err := api.Run(ctx, client.RunRequest{EnvironmentID: 1, Steps: []client.Step{{Program: client.Program{Command: "echo ran"}}}})
	if err != nil {
		return err
	}
	return expect("ran\n", result.Steps[0].Stdout)
}

func expect(want, got string) error {
	if got != want {
		return fmt.Errorf("the program printed %q and not %q", got, want)
	}
	return nil
}

// flowing waits until each client has made a whole round that began after the call.
func (l *load) flowing() {
	l.t.Helper()
	var goals [len(l.rounds)]int64
	for i := range goals {
		goals[i] = l.rounds[i].Load() + 2
	}
	cluster.Eventually(l.t, func(t *assert.CollectT) {
		for i, goal := range goals {
			assert.True(t, l.rounds[i].Load() >= goal || l.t.Failed())
		}
	})
	require.False(l.t, l.t.Failed())
}
