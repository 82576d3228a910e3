package api_test

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/shared/link"
)

// countThreads starts threads until that fails, and prints how many its process has.
const countThreads = `import _thread, time
_thread.stack_size(32768)
count = 1
try:
    while True:
        _thread.start_new_thread(time.sleep, (600,))
        count += 1
except RuntimeError:
    print(count)`

// supervisorPids is the most that programs get beyond their processLimit.
const supervisorPids = 32

func (r runner) requireProcessLimit(want int) {
	r.t.Helper()
	result := r.exec(client.ExecuteRequest{Program: client.Program{Args: []string{"python3", "-c", countThreads}}, Pipes: true})
	got, err := strconv.Atoi(strings.TrimSpace(result.Stdout))
	require.NoError(r.t, err, "%+v", result)
	require.GreaterOrEqual(r.t, got, want)
	require.Less(r.t, got, want+supervisorPids)
}

func TestProcessLimitIsAllForThePrograms(t *testing.T) {
	u := connect(t)
	for _, limit := range []int{1, 230, 2000} {
		t.Run(strconv.Itoa(limit), func(t *testing.T) {
			u, limited := u.within(t), spec(cluster.ImageDebian, 0)
			limited.ProcessLimit, limited.MemoryLimit = &limit, 512
			r := u.claim(client.ClaimRequest{EnvironmentID: u.environment(limited)})
			r.requireProcessLimit(limit)

			const others = 3 // beside which each program has a keeper
			for range others {
				r.start(client.Command("echo ready; exec sleep 600")).await("ready")
			}
			r.requireProcessLimit(limit - others)
		})
	}
}

func TestDiskLimitOfAnEnvironment(t *testing.T) {
	u := connect(t)
	small, large := spec(cluster.ImageDebian, 0), spec(cluster.ImageDebian, 0)
	small.DiskLimit, large.DiskLimit = new(8), new(2000)

	r := u.claim(client.ClaimRequest{EnvironmentID: u.environment(small)})
	requireRefusal(t, r.Upload(r.ctx, r.id, "large", noise(8<<20+1)), http.StatusRequestEntityTooLarge, "8 MB")
	require.Equal(t, "fits\n", r.shell("head -c 7M /dev/zero >a && echo fits"))
	require.NotContains(t, r.exec(piped("fallocate -l 32M b && echo fits")).Stdout, "fits")

	r = u.claim(client.ClaimRequest{EnvironmentID: u.environment(large)})
	require.Equal(t, "fits\n", r.shell("fallocate -l 1500M a && rm a && echo fits"), "more than the default")
}

func TestLimitsSurviveAClientThatDoesNotKnowThem(t *testing.T) {
	u := connect(t)
	limited := spec(cluster.ImageBusybox, 0)
	limited.ProcessLimit, limited.DiskLimit = new(500), new(50)
	id := u.environment(limited)
	afterPut := func(more string) client.EnvironmentSpec {
		body := fmt.Sprintf(`{"image": %q, "prewarmingPoolSize": 0, "cpuLimit": 20, "memoryLimit": %d%s}`, limited.Image, memoryMB, more)
		require.Equal(t, http.StatusNoContent, u.call("PUT", fmt.Sprint("/execution-environments/", id), body).status)
		stored, err := u.Environment(u.ctx, id)
		require.NoError(t, err)
		return stored.EnvironmentSpec
	}
	require.Equal(t, limited, afterPut(""))
	limited.ProcessLimit = nil
	require.Equal(t, limited, afterPut(`, "processLimit": null`))
	limited.DiskLimit = nil
	require.Equal(t, limited, afterPut(`, "diskLimit": 0`))
}

// Docker's sandbox is used here, so that each sandbox is seen to keep an environment's limits.
func TestALoweredCeilingHoldsAndLosesNothing(t *testing.T) {
	t.Parallel()
	cluster.Run(t, cluster.Options{Sandbox: link.Docker, CoordinatorEnv: []string{"NEREUS_CLAIM_WAIT=2m"}}, func(c *cluster.Cluster) {
		u := connectTo(t, c)
		limited := spec(cluster.ImageDebian, 1)
		limited.ProcessLimit, limited.DiskLimit = new(400), new(50)
		id := u.environment(limited)
		claimed := u.claim(client.ClaimRequest{EnvironmentID: id})
		outdated := runner{u, u.awaitIdle(id, 1)[0]}

		c.Coordinator.Env = append(c.Coordinator.Env, "NEREUS_MAX_PROCESS_LIMIT=100", "NEREUS_MAX_DISK_LIMIT_MB=4")
		require.NoError(t, c.Coordinator.Restart(syscall.SIGTERM))
		cluster.Eventually(t, func(t *assert.CollectT) {
			require.NotContains(t, u.ids(client.RunnerFilter{State: client.Idle}), outdated.id)
		})
		r := u.claim(client.ClaimRequest{EnvironmentID: id})
		r.requireProcessLimit(100)
		requireRefusal(t, r.Upload(r.ctx, r.id, "large", noise(4<<20+1)), http.StatusRequestEntityTooLarge, "4 MB")
		claimed.requireProcessLimit(400)

		_, err := u.PutEnvironment(u.ctx, id, limited)
		requireRefusal(t, err, http.StatusBadRequest, "processLimit: 400 is above the ceiling of 100")
		u.put(id, spec(cluster.ImageDebian, 1))
		stored, err := u.Environment(u.ctx, id)
		require.NoError(t, err)
		require.Equal(t, limited, stored.EnvironmentSpec)
		require.Contains(t, stored.Pool.Note, "processLimit is 400, and runners get the ceiling of 100")

		status, err := u.Status(u.ctx)
		require.NoError(t, err)
		node := status.Nodes[0]
		require.Equal(t, []any{client.SandboxDocker, true, client.SandboxDocker}, []any{node.Sandbox, node.SandboxChosen, stored.Pool.Sandbox})
		require.Equal(t, "on node node1, "+node.SandboxCause, stored.Pool.SandboxCause)
	})
}
