package cli_test

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
)

func (o operator) api() *client.Client { return client.New(o.Coordinator.URL, o.Coordinator.Token) }

func (o operator) claim(labels client.Labels) client.Runner {
	o.t.Helper()
	return o.claimIn(1, labels)
}

func (o operator) claimIn(environment int, labels client.Labels) client.Runner {
	o.t.Helper()
	claim, err := o.api().Claim(o.t.Context(), client.ClaimRequest{EnvironmentID: environment, Labels: labels})
	require.NoError(o.t, err)
	o.t.Cleanup(func() { o.try("runner", "rm", claim.RunnerID) })
	runner, err := o.api().Runner(o.t.Context(), claim.RunnerID)
	require.NoError(o.t, err)
	return runner
}

func TestFindOutWhyARunnerDied(t *testing.T) {
	o := shared(t)
	events := start(t, o.command("events", "--all", "--unexpected"))
	o.must("env", "apply", "6", "--image", cluster.ImageDebian, "--pool", "0", "--network") // so the slot ends with its runner
	defer o.must("env", "rm", "6")
	runner := o.claimIn(6, client.Labels{"course": "why"})
	_, err := o.api().Exec(t.Context(), runner.ID, client.Command("kill -ABRT $$ # \x1b[2J"))
	require.NoError(t, err)
	require.Regexp(t, `^RUNNER.*\n`+runner.ID+` +claimed +node\d .* course=why +-\n$`, o.must("runner", "list", "-l", "course=why"))
	require.Contains(t, o.awaits(`nomad +Started`, "why", runner.ID), "has not ended")

	require.NoError(t, o.KillRunner(runner.ID))
	events.prints(runner.ID + " +killed_externally")
	require.Contains(t, events.output(), `signaled 6  $ kill -ABRT $$ # \x1b[2J`)
	require.NotContains(t, events.output(), "released")

	cluster.Eventually(t, func(t *assert.CollectT) {
		_, err := o.Nomad("job", "inspect", runner.JobID)
		assert.Error(t, err, "the slot is not purged yet")
	})
	why := o.awaits(`nomad +Started`, "why", runner.ID)
	require.Regexp(t, `^runner `+runner.ID+`: killed_externally.* \(unexpected\)\n`, why)
	require.Regexp(t, `(?s)TIME +SOURCE +FACT.* driver .* kernel `, why)
	execution := decode[client.Lookup](t, o.must("why", "--json", runner.ID)).Runners[0].Executions[0].ID
	require.Regexp(t, `^execution .*: signaled 6`, o.must("why", execution))
	require.Regexp(t, `^allocation .*: killed_externally`, o.must("why", runner.AllocationID[:8]))
	require.Regexp(t, `^job .*: killed_externally`, o.must("why", runner.JobID))
	require.Contains(t, o.must("runner", "list", "--all", "-l", "course=why"), "killed_externally")
}

func TestStatusAndRunnerRemoval(t *testing.T) {
	o := shared(t)
	runner := o.claim(nil)
	status := o.must("status")
	require.Regexp(t, `Nomad +reachable`, status)
	require.Regexp(t, `(?m)^\w{12} +\S+ +127\.0\.0\.1:\d+ +\S+ +\S+ +leader \(this one\) +2 +-$`, status)
	require.Regexp(t, `(?m)^`+runner.NodeName+` +\w{8} +ready +up for \S+ +\d+\.\d+\.\d+ +\d\S+ +\d+ +1 +\d+ +direct \(crun \S+\) +-$`, status)
	require.Equal(t, "runner "+runner.ID+" released\n", o.must("runner", "rm", runner.ID))
	require.NotContains(t, o.must("runner", "list"), runner.ID)
	require.Equal(t, 1, strings.Count(o.must("events", "--json", "--all", "-n", "1"), "\n"))
}

func TestDoctorOnASoundCluster(t *testing.T) {
	report := shared(t).must("doctor")
	require.Regexp(t, `ok +node node2 +linked; driver \d\S+, Docker \d\S+, cgroups v[12]`, report)
	require.Regexp(t, `ok +node node2 +sandbox direct \(crun \S+\)\n`, report)
	require.Regexp(t, `ok +environment 1 .*sandbox direct\n`, report)
	require.Regexp(t, `ok +memory +oversubscription is on`, report)
}

func TestDoctorNamesEachFaultWithItsFix(t *testing.T) {
	t.Parallel()
	options := cluster.Options{Secure: true, Cuttable: true, NoOversubscription: true, RunnersConfig: `oci_runtime = "runc"`}
	cluster.Run(t, options, func(c *cluster.Cluster) {
		o := operate(t, c)
		asCoordinator := o.with(c.Coordinator.Env...)
		report := asCoordinator.awaits(`ok +node node1 +linked`, "doctor")
		require.Regexp(t, `ok +rights`, report)
		require.Regexp(t, `ok +lead +it is the only coordinator and leads; Nomad and its token allow more`, report)
		require.Regexp(t, `warning +node node1 +sandbox direct \(runc \S+\): crun would start runners faster\n +fix: install crun`, report)
		require.Regexp(t, `\n\* node1: sandbox direct \(runc \S+\): crun would`, o.must("status"))
		require.Regexp(t, `warning +memory .*\n +fix: nomad operator scheduler set-config -memory-oversubscription=true`, report)
		require.NotContains(t, c.MustNomad(t, "var", "list")+c.MustNomad(t, "job", "status"), "doctor")

		policy := writeFile(t, c.Dir+"/reader.hcl", `namespace "nereus" { policy = "read" }`)
		c.MustNomad(t, "acl", "policy", "apply", "reader", policy)
		reader := c.MustNomad(t, "acl", "token", "create", "-policy", "reader", "-t", "{{.SecretID}}")
		r := o.with("NOMAD_TOKEN=" + reader).try("doctor")
		require.Equal(t, 1, r.code)
		require.Regexp(t, `lacks submit-job, dispatch-job, .*write on variables nereus/\*, destroy on variables nereus/\*, read on nodes, read on operator\n +fix: `, r.stdout)
		require.Regexp(t, `failure +namespace`, o.with("NOMAD_NAMESPACE=absent").try("doctor").stdout)
		require.Regexp(t, `failure +nomad .*\n +fix: .*NOMAD_CACERT`, o.with("NOMAD_CACERT=").try("doctor").stdout)

		c.Nodes[0].Link.Cut()
		o.awaits(`failure +node node1 +its driver is not linked\n +fix: `, "doctor")
	})
}

func fetch(t assert.TestingT, address, token string) (status int, body string) {
	request, _ := http.NewRequest(http.MethodGet, address, nil)
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := http.DefaultClient.Do(request)
	if !assert.NoError(t, err) {
		return 0, ""
	}
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	assert.NoError(t, err)
	return response.StatusCode, string(content)
}

func TestMetrics(t *testing.T) {
	o := shared(t)
	address := o.Coordinator.URL + "/metrics"
	status, _ := fetch(t, address, "wrong")
	require.Equal(t, http.StatusUnauthorized, status)
	o.try("run", "-e", "987", "--", "true")
	o.try("run", "-e", debian, "--cpu-time-limit", "0.1", "--", "while :; do :; done")

	var metrics string
	cluster.Eventually(t, func(t *assert.CollectT) {
		_, metrics = fetch(t, address, token)
		assert.Regexp(t, `nereus_verdicts_total{expected="false",kind="execution",reason="cpu_exceeded"} [1-9]`, metrics)
		assert.Contains(t, metrics, `nereus_pool_runners{environment="1",state="idle"} 3`)
	})
	require.Regexp(t, `nereus_claim_wait_seconds_count{environment="1"} [1-9]`, metrics)
	require.Regexp(t, `nereus_execution_seconds_count{environment="1"} [1-9]`, metrics)
	require.Regexp(t, `nereus_node_linked{node="node2",node_id="`+o.Nodes[1].ID+`"} 1`, metrics)
	require.Regexp(t, `nereus_node_sandbox_info{node="node2",.*oci_runtime="crun .*sandbox="direct"} 1`, metrics)
	require.Regexp(t, `nereus_pool_sandbox_slots{environment="1",sandbox="direct"} [1-9]`, metrics)
	require.Contains(t, metrics, `nereus_pool_vacant_slots{environment="1"} `)
	require.Contains(t, metrics, "nereus_nomad_up 1")
	require.Contains(t, metrics, "nereus_leader 1")
	require.Regexp(t, `nereus_coordinator_links{.*} 2`, metrics)
	require.NotContains(t, metrics, `environment="987"`)
}
