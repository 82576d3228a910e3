//go:build slow

package faults_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/e2e/seaweed"
)

func (s scene) moveStoreToS3() *seaweed.Service {
	service := seaweed.Start(s.T, cluster.Root())
	for _, co := range s.Coordinators { // as on different machines
		co.Env = append(co.Env, "NEREUS_STORE_DIR="+s.T.TempDir())
	}
	s.restartCoordinator(append(service.Env, "NEREUS_STORE_S3="+service.URL())...)
	s.AwaitCoordinators()
	return service
}

func TestCoordinatorsShareAnS3Store(t *testing.T) {
	play(t, cluster.Options{Nodes: 1, Coordinators: 2}, func(s scene) {
		service := s.moveStoreToS3()
		s.fill(1, 1)

		s.then("one takes a blob, and the other runs with it", func(s scene) {
			one, other := s.on(s.Coordinators[0]), s.on(s.Coordinators[1])
			sharesABlob(one, other, one)
		})

		onNode, onlyStored := s.putBlob(), s.putBlob()
		s.Must(s.hashBlob(onNode))
		r := s.Claim(1)

		s.then("an outage fails a run under way, and not its runner", func(s scene) {
			waiter := client.Step{Program: client.Program{Command: "touch waits; until [ -e go ]; do sleep 0.05; done", TimeLimit: 600}}
			reader, _ := hashing(onlyStored)
			failure := make(chan error, 1)
			go func() {
				_, err := s.Client.RunSteps(s.Ctx, r.ID, client.StepsRequest{Steps: []client.Step{waiter, reader}})
				failure <- err
			}()
			s.Eventually(func(t *assert.CollectT) {
				_, err := s.Client.ReadFile(s.Ctx, r.ID, "waits")
				assert.NoError(t, err)
			})
			service.Kill()
			s.Must(s.Client.Upload(s.Ctx, r.ID, "go", strings.NewReader("")))
			s.requireStoreOutage(<-failure)
			s.Works(r)
		})

		s.then("during it, no blob is taken for missing or stored", func(s scene) {
			s.requireStoreOutage(s.hashBlob(onNode))
			s.requireStoreOutage(s.Client.PutBlob(s.Ctx, client.Digest([]byte("new")), strings.NewReader("new")))
			s.requireStoreOutage(s.Client.DeleteBlob(s.Ctx, onNode))
			_, err := s.Client.BlobSize(s.Ctx, onNode)
			require.Equal(s.T, http.StatusServiceUnavailable, client.StatusOf(err), err)
		})

		s.then("after it, the blobs are there", func(s scene) {
			service.Restart()
			for _, co := range s.Coordinators {
				seaweed.Eventually(s.T, func() error { return s.on(co).hashBlob(onlyStored) })
			}
			s.rest(r)
		})
	})
}

func (s scene) requireStoreOutage(err error) {
	s.T.Helper()
	s.requireRefusal(err, http.StatusServiceUnavailable, "the store is unavailable")
}
