package cli_test

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"nereus/e2e/cluster"
)

func TestDoctorStatusAndPageSayWhyNoDriverLinks(t *testing.T) {
	t.Parallel()
	cluster.Run(t, cluster.Options{}, func(c *cluster.Cluster) {
		o := operate(t, c)
		o.must("env", "apply", "1", "--image", cluster.ImageBusybox)
		c.Coordinator.Env = append(c.Coordinator.Env, "NEREUS_LINK_SECRET=a mistake")
		require.NoError(t, c.Coordinator.Restart(syscall.SIGTERM))

		const why = `no driver has linked since the coordinator started.*not given up before.*secrets of driver and coordinator differ`
		o.awaits(`failure +links +`+why+`\n +fix: `, "doctor")
		require.Regexp(t, `Links +`+why+`\nCounts +may be too low`, o.must("status"))
		p := openPage(t, c.Coordinator.URL)
		p.shows("#warnings", `Links: `+why+`\nCounts may be too low`)

		c.Coordinator.Env = append(c.Coordinator.Env, "NEREUS_LINK_SECRET="+cluster.LinkSecret)
		require.NoError(t, c.Coordinator.Restart(syscall.SIGTERM))
		p.shows("#warnings", `^$`)
		require.NotContains(t, o.awaits(`ok +node node1 +linked.*default runtime runc`, "doctor"), "links")
	})
}
