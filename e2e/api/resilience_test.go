package api_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/shared/verdict"
)

func TestBreaksOfTheLink(t *testing.T) {
	t.Parallel()
	cluster.Run(t, cluster.Options{Cuttable: true, CoordinatorEnv: []string{"NEREUS_CLAIM_WAIT=2m"}}, func(c *cluster.Cluster) {
		u := connectTo(t, c)
		r := u.claim(client.ClaimRequest{EnvironmentID: u.environment(spec(cluster.ImageDebian, 0))})
		link := c.Nodes[0].Link
		cut := func() {
			link.Cut()
			cluster.Eventually(t, func(t *assert.CollectT) {
				status, err := u.Status(u.ctx)
				require.NoError(t, err)
				require.False(t, status.Nodes[0].Linked)
			})
		}
		r.test("input and output resume with no gap or repeat", func(t *testing.T, r runner) {
			input := numbered(1_000_000, "\n")
			stream, err := r.Open(r.ctx, r.id, piped("cat"), everything)
			require.NoError(t, err)
			var feeder sync.WaitGroup
			defer feeder.Wait()
			defer stream.Close()
			feeder.Go(func() {
				assert.NoError(t, stream.Send(r.ctx, []byte(input)))
				assert.NoError(t, stream.CloseInput(r.ctx))
			})
			var output strings.Builder
			for _, size := range []int{100_000, 2_000_000, 4_000_000} {
				for output.Len() < size {
					message, err := stream.Next(r.ctx)
					require.NoError(t, err)
					output.Write(message.Data)
				}
				cut()
				link.Heal()
			}
			rest, err := stream.Wait(r.ctx)
			require.NoError(t, err)
			requireSame(t, input, output.String()+rest.Stdout)
		})
		r.test("a client that leaves meanwhile ends its program afterwards", func(t *testing.T, r runner) {
			prepared := r.prepare(client.Command("echo ready; sleep 600"))
			running := r.dial(prepared.WebSocketURL, "PoseidonMessage").await("ready")
			cut()
			require.NoError(t, running.socket.CloseNow())
			link.Heal()
			require.Equal(t, verdict.Cancelled, r.awaitVerdict(prepared.ExecutionID).Reason)
		})
		r.test("a request whose connection breaks is made again", func(t *testing.T, r runner) {
			link.Stall()
			breaker := time.AfterFunc(500*time.Millisecond, func() {
				link.Cut()
				link.Heal()
			})
			defer breaker.Stop()
			r.copy(file("a", "through"))
			require.Equal(t, "through", r.read("a"))
		})
	})
}

func TestStrictSettings(t *testing.T) {
	t.Parallel()
	const clientTimeout = 3 * time.Second
	cluster.Run(t, cluster.Options{NoOversubscription: true, CoordinatorEnv: []string{
		fmt.Sprint("NEREUS_CLIENT_TIMEOUT=", clientTimeout), "NEREUS_POOL_THRESHOLD=0.5", "NEREUS_CLAIM_WAIT=1s",
		"NEREUS_DISK_LIMIT_MB=16",
	}}, func(c *cluster.Cluster) {
		u := connectTo(t, c)
		require.JSONEq(t, `{"executionEnvironments": null}`, u.call("GET", "/execution-environments", "").body)
		id := u.environment(spec(cluster.ImageBusybox, 1))
		u.awaitIdle(id, 1)
		require.NoError(t, u.Health(u.ctx))
		r := u.claim(client.ClaimRequest{EnvironmentID: id})

		r.test("the environment says that it reserves its whole limit", func(t *testing.T, r runner) {
			stored, err := r.Environment(r.ctx, id)
			require.NoError(t, err)
			require.Contains(t, stored.Pool.Note, "oversubscription")
		})
		r.test("a pool that cannot fill shows its cause", func(t *testing.T, r runner) {
			emptyRegistry := httptest.NewServer(http.NotFoundHandler())
			defer emptyRegistry.Close()
			image := emptyRegistry.Listener.Addr().String() + "/missing"
			broken := r.environment(spec(image, 1))
			cluster.Eventually(t, func(t *assert.CollectT) {
				stored, err := r.Environment(r.ctx, broken)
				require.NoError(t, err)
				require.Contains(t, stored.Pool.Problem, image)
			})
			require.Contains(t, r.call("GET", fmt.Sprint("/execution-environments/", broken), "").body, `"problem":`, "also unasked")
			var refusal *client.Error
			_, err := r.Claim(r.ctx, client.ClaimRequest{EnvironmentID: broken})
			require.ErrorAs(t, err, &refusal)
			require.Equal(t, client.NomadOverload, refusal.Code)
			requireRefusal(t, err, http.StatusInternalServerError, image)
			require.ErrorAs(t, r.Health(r.ctx), &refusal)
			require.Equal(t, client.PrewarmingPoolDepleting, refusal.Code)
		})
		r.test("without a token, pages of other origins are refused", func(t *testing.T, r runner) {
			foreign := r.call("POST", r.path()+"/execute", `{"command": "true"}`, "Sec-Fetch-Site", "cross-site")
			require.Equal(t, http.StatusForbidden, foreign.status)
		})
		r.test("an upload past the disk limit is refused and not made", func(t *testing.T, r runner) {
			requireRefusal(t, r.Upload(r.ctx, r.id, "large", noise(16<<20+1)), http.StatusRequestEntityTooLarge, "16 MB")
			require.Empty(t, r.names(client.ListRequest{}))
		})
		r.test("pings keep a quiet client and find a dead one", func(t *testing.T, r runner) {
			prepared := r.prepare(client.Command("sleep 600"))
			r.dial(prepared.WebSocketURL, "PoseidonMessage") // it answers pings only while it reads
			require.Equal(t, "exit 0", r.run(fmt.Sprint("sleep ", clientTimeout.Seconds()+2)).ending())
			require.Equal(t, verdict.Cancelled, r.awaitVerdict(prepared.ExecutionID).Reason)
		})
		r.test("a shutdown lets an execution finish", func(t *testing.T, r runner) {
			attached := r.start(client.Command("echo ready; read a; echo got $a")).await("ready")
			follower := r.dial(r.prepare(detached("sleep 600")).WebSocketURL, "Message")
			require.NoError(t, c.Coordinator.Signal(syscall.SIGTERM))
			require.Equal(t, "exit 0", attached.send("it\n").await("got it").finish().ending())
			require.Equal(t, websocket.StatusServiceRestart, follower.closed().Code)
			<-c.Coordinator.Exited()
		})
	})
}
