//go:build slow

package api_test

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
)

const (
	// defaultBudgetMiB is the coordinator's memory_budget_mb, and baseMiB what it may need besides.
	defaultBudgetMiB, baseMiB = 1024, 100
	// capMiB is where the test kills the coordinator, as a container's limit would.
	capMiB = 3072
)

// It logs the coordinator's peak memory under each load, which starts from a new process.
func TestMemoryFollowsTheJob(t *testing.T) {
	cluster.Run(t, cluster.Options{CoordinatorEnv: []string{"NEREUS_CLAIM_WAIT=2m"}}, func(c *cluster.Cluster) {
		u := connectTo(t, c)
		id := u.environment(spec(cluster.ImageBusybox, 4))
		r := u.claim(client.ClaimRequest{EnvironmentID: id})
		r.shell("mkdir many && cd many && seq 20000 | xargs touch")
		printer := r.prepare(detached("head -c 8000000 /dev/zero")).ExecutionID
		r.awaitVerdict(printer)

		run := func(fields string) string { return fmt.Sprintf(`{"executionEnvironmentId": %d, %s}`, id, fields) }
		list := func(entry string, count int) string { return "[" + strings.Repeat(entry+",", count-1) + entry + "]" }
		emptySteps := run(`"steps": ` + list("{}", 16<<20/3))
		nuls := run(`"steps": ` + list(`{"command": "head -c 1048576 /dev/zero; head -c 1048576 /dev/zero >&2"}`, 20))
		collect := run(`"steps": [{"command": "truncate -s 1G large"}], "collect": ["large"]`)
		upload := `{"copy": [{"path": "large", "content": "` + strings.Repeat("AAAA", 16<<20) + `"}]}`
		for _, load := range []struct {
			name               string
			clients            int
			method, path, body string
			status, mostMiB    int
		}{
			{"16 MiB of empty steps", 1, "POST", "/run", emptySteps, 413, 32},
			{"16 MiB of empty steps", 10, "POST", "/run", emptySteps, 413, 320},
			{"20 steps of NULs", 1, "POST", "/run", nuls, 200, 68},
			{"20 steps of NULs", 4, "POST", "/run", nuls, 200, 272},
			{"20 steps of NULs", 40, "POST", "/run", nuls, 200, defaultBudgetMiB},
			{"a collected file of 32 MiB", 10, "POST", "/run", collect, 200, 640},
			{"a copy of 48 MiB", 10, "PATCH", r.path() + "/files", upload, 204, defaultBudgetMiB},
			{"a listing of 20,000 files", 10, "GET", r.path() + "/files?path=many", "", 200, 80},
			{"8 MB of retained output", 10, "GET", r.path() + "/executions/" + printer + "/output", "", 200, 160},
		} {
			t.Run(fmt.Sprintf("%d times %s", load.clients, load.name), func(t *testing.T) {
				require.NoError(t, c.Coordinator.Restart(syscall.SIGKILL))
				u.HTTP.CloseIdleConnections()
				u.within(t).awaitIdle(id, 4)
				var statuses map[int]int
				peak := peakUnderCap(t, c.Coordinator.Process, func() { statuses = u.callAtOnce(load.clients, load.method, load.path, load.body) })
				t.Logf("peak %d MiB; answers by status %v", peak, statuses)
				assert.LessOrEqual(t, peak, baseMiB+load.mostMiB)
				assert.Positive(t, statuses[load.status])
				if load.mostMiB == defaultBudgetMiB {
					statuses[load.status] += statuses[http.StatusTooManyRequests]
				}
				assert.Equal(t, load.clients, statuses[load.status])
			})
		}
	})
}

// callAtOnce counts the answers to equal requests by status. One that breaks off counts as 0.
func (u user) callAtOnce(clients int, method, path, body string) map[int]int {
	call := func() int {
		request, _ := http.NewRequestWithContext(u.ctx, method, u.Address()+client.BasePath+path, strings.NewReader(body))
		response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
		if err != nil {
			return 0
		}
		defer response.Body.Close()
		if _, err := io.Copy(io.Discard, response.Body); err != nil {
			return 0
		}
		return response.StatusCode
	}
	answers := make(chan int)
	for range clients {
		go func() { answers <- call() }()
	}
	statuses := map[int]int{}
	for range clients {
		statuses[<-answers]++
	}
	return statuses
}

var highWaterMark = regexp.MustCompile(`VmHWM:\s*(\d+) kB`)

// peakUnderCap returns the most resident memory, in MiB, that the process has had by the end of the load.
func peakUnderCap(t *testing.T, process *cluster.Process, load func()) (peak int) {
	var loading sync.WaitGroup
	defer loading.Wait()
	done := make(chan struct{})
	loading.Go(func() {
		defer close(done)
		load()
	})
	for finished, ticks := false, time.Tick(20*time.Millisecond); !finished; {
		select {
		case <-done:
			finished = true
		case <-ticks:
		}
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", process.PID()))
		require.NoError(t, err)
		kiB, err := strconv.Atoi(string(highWaterMark.FindSubmatch(status)[1]))
		require.NoError(t, err)
		if peak = kiB >> 10; peak > capMiB {
			require.NoError(t, process.Stop(syscall.SIGKILL))
			break
		}
	}
	return peak
}
