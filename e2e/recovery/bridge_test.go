package recovery_test

import (
	"fmt"
	"io"
	"net/http"
	"syscall"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/e2e/cluster"
)

// bridgedService never runs out of restarts, so only the driver's word that none can help has it replaced.
const bridgedService = `job "bridged" {
  group "web" {
    network {
      mode = "bridge"
      port "http" { to = 80 }
    }
    update { max_parallel = 0 }
    restart {
      attempts = 100
      delay    = "1s"
      mode     = "delay"
    }
    reschedule {
      delay          = "5s"
      delay_function = "constant"
    }
    task "main" {
      driver = "nereus"
      config {
        image = %q
        args  = ["sh", "-c", "echo -n $NOMAD_ALLOC_ID >index.html; httpd; %s"]
      }
    }
  }
}`

func TestBridgedServiceAnswersAfterTheEnginesRestart(t *testing.T) {
	play(t, cluster.Options{}, func(s scene) {
		job, err := s.API.Jobs().ParseHCL(fmt.Sprintf(bridgedService, cluster.ImageBusybox, forever), true)
		s.Must(err)
		_, _, err = s.API.Jobs().Register(job, nil)
		s.Must(err)
		first := s.answeringAllocation("")

		s.Must(s.Engine.Restart(syscall.SIGTERM))
		second := s.answeringAllocation(first.ID)
		assert.Equal(t, first.ID, second.PreviousAllocation)
		replaced, _, err := s.API.Allocations().Info(first.ID, nil)
		s.Must(err)
		assert.Contains(t, story(replaced.TaskStates["main"]), "the group's network is gone")
		s.Eventually(func(t *assert.CollectT) { assert.Empty(t, s.containers(t, "nereus.network-of="+first.ID)) })
	})
}

// answeringAllocation waits until the service's newest allocation is not that one, and answers on its published port.
func (s scene) answeringAllocation(not string) (found *nomad.Allocation) {
	s.T.Helper()
	s.Eventually(func(t *assert.CollectT) {
		newestFirst, _, err := s.API.Jobs().Allocations("bridged", false, nil)
		require.NoError(t, err)
		require.NotEmpty(t, newestFirst)
		require.NotEqual(t, not, newestFirst[0].ID)
		found, _, err = s.API.Allocations().Info(newestFirst[0].ID, nil)
		require.NoError(t, err)
		port := found.AllocatedResources.Shared.Ports[0]
		response, err := (&http.Client{Timeout: 2 * time.Second}).Get(fmt.Sprintf("http://%s:%d", port.HostIP, port.Value))
		require.NoError(t, err)
		defer response.Body.Close()
		page, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		require.Equal(t, found.ID, string(page))
	})
	return found
}
