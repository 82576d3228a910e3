package faults_test

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/e2e/internal/callers"
)

const adminToken = "secret-of-the-admin"

// as returns the scene with a named token.
func (s scene) as(name string) scene {
	s.Client = callers.As(name, s.Client)
	return s
}

func TestCallersAreKeptApartOnSeveralCoordinators(t *testing.T) {
	play(t, cluster.Options{Nodes: 1, Coordinators: 2, Token: adminToken, Settings: callers.Settings}, func(s scene) {
		s.AwaitCoordinators()
		s.fill(1, 8)
		owner, second := s.as(callers.Owner), s.Coordinators[1]
		strangers := s.as(callers.Stranger).Claim(1)
		owners := callers.Acquire(t, owner.Client).WithSnapshot(t, owner.Client)
		keptApart := func(s scene) {
			callers.Walk{T: s.T, Via: second.Client, StrangersRunner: strangers.ID}.AsOthers(owners)
			owners.RequireIntact(s.T, callers.As(callers.Owner, second.Client))
		}
		s.then("through another coordinator", keptApart)
		s.then("a burst passes max_runners at most by the bound", scene.burstPastMaxRunners)
		s.then("uploads pass a share at most by the bound", scene.uploadPastTheShare)
		s.then("after a restart of the coordinators and the driver", func(s scene) {
			s.Must(s.Nodes[0].Agent.Restart(syscall.SIGTERM))
			s.restartCoordinator()
			s.AwaitCoordinators()
			keptApart(s)
			_, err := s.as(callers.Limited).Client.Claim(s.Ctx, client.ClaimRequest{EnvironmentID: 1})
			require.Equal(s.T, client.QuotaRunners, quotaOf(err), "%v", err)
		})
		s.then("a reload replaces one token and removes another", func(s scene) { s.replaceAndRemove(owners, strangers) })
	})
}

func quotaOf(err error) client.Quota {
	if refusal, ok := errors.AsType[*client.Error](err); ok && refusal.Status == http.StatusTooManyRequests {
		return refusal.Quota
	}
	return ""
}

// burst sends so many requests of the limited caller to each coordinator at once, and counts those that its quota admits.
func (s scene) burst(each int, quota client.Quota, request func(*client.Client) error) (admitted int) {
	var mu sync.Mutex
	var clients sync.WaitGroup
	for range each {
		for _, co := range s.Coordinators {
			clients.Go(func() {
				err := request(callers.As(callers.Limited, co.Client))
				mu.Lock()
				defer mu.Unlock()
				if err == nil {
					admitted++
				} else {
					assert.Equal(s.T, quota, quotaOf(err), "%v", err)
				}
			})
		}
	}
	clients.Wait()
	return admitted
}

func (s scene) burstPastMaxRunners() {
	claim := func(api *client.Client) error {
		_, err := api.Claim(s.Ctx, client.ClaimRequest{EnvironmentID: 1})
		return err
	}
	s.awaitIdle(1, 8)
	granted := s.burst(10, client.QuotaRunners, claim)
	s.T.Logf("%d runners for a quota of %d", granted, callers.MaxRunners)
	require.GreaterOrEqual(s.T, granted, callers.MaxRunners)
	require.LessOrEqual(s.T, granted, len(s.Coordinators)*callers.MaxRunners)
	for _, co := range s.Coordinators { // a list waits for the reports
		require.Len(s.T, s.on(co).as(callers.Limited).Runners(s.T, client.Claimed), granted)
	}
	require.Zero(s.T, s.burst(1, client.QuotaRunners, claim))
}

func (s scene) uploadPastTheShare() {
	const fit = 4
	upload := func(api *client.Client) error {
		content := make([]byte, callers.MaxStoreMB<<20/fit)
		_, _ = rand.Read(content)
		return api.PutBlob(s.Ctx, client.Digest(content), bytes.NewReader(content))
	}
	stored := s.burst(3*fit, client.QuotaStore, upload)
	s.T.Logf("%d blobs, where %d fit", stored, fit)
	require.Positive(s.T, stored)
	s.Eventually(func(t *assert.CollectT) {
		more := s.burst(1, client.QuotaStore, upload)
		stored += more
		require.Zero(t, more)
		require.GreaterOrEqual(t, stored, fit)
	})
	require.LessOrEqual(s.T, stored, len(s.Coordinators)*fit)
}

func (s scene) replaceAndRemove(owners callers.Belongings, strangers client.Runner) {
	const replacement = "a new secret"
	co, stranger := s.Coordinator, s.as(callers.Stranger)
	// statusWith asks on a client's one connection, which it leaves open.
	statusWith := func(api *client.Client) int {
		_, err := api.Status(s.Ctx)
		return client.StatusOf(err)
	}

	s.Must(s.WriteSettings(callers.Settings + "  - {name: twin, role: client, token: " + callers.Secret(callers.Owner) + "}\n"))
	s.Must(co.Signal(syscall.SIGHUP))
	s.Eventually(func(t *assert.CollectT) {
		assert.Regexp(t, "not reloaded.*twin has the same secret as course-a", co.Log())
	})
	owners.RequireIntact(s.T, s.as(callers.Owner).Client)

	conversation := stranger.Talk(strangers)
	settings := strings.NewReplacer(callers.Secret(callers.Owner), replacement, "- {name: "+callers.Stranger, "# ").Replace(callers.Settings)
	s.Must(s.WriteSettings(settings))
	renewed := client.New(co.URL, replacement)
	require.Equal(s.T, http.StatusUnauthorized, statusWith(renewed))
	idle := s.idleConnection(co)
	s.Must(co.Reload())
	require.Contains(s.T, []int{0, http.StatusServiceUnavailable}, statusWith(renewed), "its connection may still lead to the old process")
	_, err := io.ReadAll(idle)
	require.NoError(s.T, err, "the old process, which the program keeps alive, closes the connections on which old tokens would work")
	owners.RequireIntact(s.T, renewed)
	for _, name := range []string{callers.Owner, callers.Stranger} {
		require.Equal(s.T, http.StatusUnauthorized, statusWith(client.New(co.URL, callers.Secret(name))))
	}

	s.Intact(conversation)
	left, err := s.Client.AllRunners(s.Ctx, client.RunnerFilter{Caller: callers.Stranger, State: client.Claimed})
	s.Must(err)
	require.Len(s.T, left, 1)
	s.Works(left...)
	s.Release(left[0])
	for _, secret := range []string{callers.Secret(""), replacement} {
		require.NotContains(s.T, co.Log(), secret)
	}
}

// idleConnection has sent one request. Reading it fails long before the coordinator's own timeout would close it.
func (s scene) idleConnection(co *cluster.Coordinator) net.Conn {
	conn, err := new(net.Dialer).DialContext(s.Ctx, "tcp", strings.TrimPrefix(co.URL, "http://"))
	s.Must(err)
	s.T.Cleanup(func() { _ = conn.Close() })
	s.Must(conn.SetReadDeadline(time.Now().Add(time.Minute)))
	_, err = fmt.Fprint(conn, "GET /api/v1/live HTTP/1.1\r\nHost: nereus\r\n\r\n")
	s.Must(err)
	_, err = conn.Read(make([]byte, 1))
	s.Must(err)
	return conn
}
