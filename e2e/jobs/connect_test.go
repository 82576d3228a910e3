package jobs

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/require"

	"nereus/e2e/cluster"
)

const connectJob = `job %q {
  group "main" {
    count = 0
    network { mode = "bridge" }
    service {
      name = "api"
      port = "80"
      connect {
        sidecar_service {}
        %s
      }
    }
    task "main" {
      driver = "nereus"
      config { image = "unused" }
    }
  }
}`

func TestTheManualsSidecarTaskChangesOnlyTheDriver(t *testing.T) {
	t.Parallel()
	c := shared(t)
	manual, err := os.ReadFile(filepath.Join(cluster.Root(), "docs", "driver.md"))
	require.NoError(t, err)
	proxyWith := func(id string, block []byte) *nomad.Task {
		parsed, err := c.API.Jobs().ParseHCL(fmt.Sprintf(connectJob, id, block), false)
		require.NoError(t, err)
		_, _, err = c.API.Jobs().Register(parsed, nil)
		require.NoError(t, err)
		stored, _, err := c.API.Jobs().Info(id, nil)
		require.NoError(t, err)
		return stored.TaskGroups[0].Tasks[1]
	}
	want := proxyWith("connect-default", nil)
	want.Driver = "nereus"
	require.Equal(t, want, proxyWith("connect-manual", regexp.MustCompile(`(?ms)^sidecar_task \{.*?^\}`).Find(manual)))
}
