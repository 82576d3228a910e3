package cli_test

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/e2e/internal/callers"
	"nereus/e2e/internal/sandbox"
)

// monitored is two coordinators that Prometheus scrapes, with TLS on the API, on the link and toward Nomad.
type monitored struct {
	operator
	files     certificates
	processes [2]*running
}

var monitoredHosts = [2]string{"127.0.0.1:7200", "127.0.0.1:7300"}

func TestPrometheusScrapesSeveralCoordinators(t *testing.T) {
	t.Parallel()
	files := certificatesIn(filepath.Join(sandbox.Dir(), "own")) // Nomad's have the same names
	options := cluster.Options{Secure: true, NoCoordinator: true, PluginConfig: files.driverBlock(`addresses = ["127.0.0.1:7201", "127.0.0.1:7301"]`)}
	cluster.Run(t, options, func(c *cluster.Cluster) {
		require.NoError(t, os.Mkdir(filepath.Dir(files.ca), 0o755))
		files.create(t, "ca create")
		files.create(t, "cert create -server -days 5")
		m := monitored{files: files, operator: operate(t, c).with("NEREUS_ADDR=https://"+monitoredHosts[0], "NEREUS_TOKEN="+token, "NEREUS_CACERT="+files.ca)}
		startPrometheus(m.operator, files, fmt.Sprintf("%q, %q", monitoredHosts[0], monitoredHosts[1]))
		settings := writeFile(t, filepath.Join(c.Dir, "nereus.yaml"), files.settings()+callers.Settings)
		for i, address := range monitoredHosts {
			m.processes[i] = startFamily(t, m.with("NEREUS_LINK_SECRET="+cluster.LinkSecret).command(
				"serve", "--config", settings, "--listen", address, "--link-listen", strings.TrimSuffix(address, "0")+"1", "--store-dir", filepath.Join(c.Dir, "store")))
		}
		awaitValues(t, map[string]float64{"sum(nereus_node_linked)": 2, "sum(nereus_leader)": 1})
		m.must("env", "apply", "1", "--image", cluster.ImageBusybox, "--pool", "1")

		// A rate needs a series that has risen between two scrapes, so each coordinator serves twice.
		for round := 1; round <= 2; round++ {
			for _, address := range monitoredHosts {
				useEveryFlow(t, files.connect(t, "https://"+address))
			}
			awaitCounts(t, float64(2*round))
		}
		checkEveryPanelHasData(t)
		checkEveryAlertHasSeries(t)
		m.renewEverything()
	})
}

const fileSize, blobSize = 1000, 5000

// useEveryFlow claims two runners, which have two executions and one.
func useEveryFlow(t *testing.T, api *client.Client) {
	ctx := t.Context()
	claim, err := api.Claim(ctx, client.ClaimRequest{EnvironmentID: 1})
	require.NoError(t, err)
	require.NoError(t, api.Upload(ctx, claim.RunnerID, "file", bytes.NewReader(make([]byte, fileSize))))
	_, err = api.ReadFile(ctx, claim.RunnerID, "file")
	require.NoError(t, err)
	_, err = api.Exec(ctx, claim.RunnerID, client.Command("echo -n 1234567"))
	require.NoError(t, err)
	snapshot, err := api.CreateSnapshot(ctx, claim.RunnerID, client.SnapshotRequest{})
	require.NoError(t, err)
	_, err = api.Execute(ctx, claim.RunnerID, client.ExecuteRequest{Program: client.Program{Command: "sleep 900"}, Detached: true})
	require.NoError(t, err)
	require.NoError(t, api.Release(ctx, claim.RunnerID))

	content := make([]byte, blobSize)
	_, _ = rand.Read(content)
	blob, err := api.StoreBlob(ctx, content)
	require.NoError(t, err)
	_, err = api.Run(ctx, client.RunRequest{
		EnvironmentID: 1, SnapshotID: snapshot.ID, Files: []client.File{{Path: "blob", Blob: blob}},
		Steps: []client.Step{{Program: client.Program{Command: "cat"}, Stdin: "123"}},
	})
	require.NoError(t, err)
	_, err = api.Runner(ctx, "1-"+rand.Text())
	require.Error(t, err)
}

// awaitCounts compares the sums over both coordinators with what so many calls of useEveryFlow have done.
func awaitCounts(t *testing.T, calls float64) {
	t.Helper()
	requests := func(route, status string) string {
		return fmt.Sprintf("sum(nereus_http_requests_total{route=%q, status=~%q})", strings.Replace(route, " ", " "+client.BasePath, 1), status)
	}
	moved := func(kind, direction string) string {
		return fmt.Sprintf("sum(nereus_moved_bytes_total{kind=%q, direction=%q})", kind, direction)
	}
	awaitValues(t, map[string]float64{
		requests("POST /runners", "200"):                                    calls,
		requests("GET /runners/{runnerId}/websocket", "101"):                calls,
		requests("GET /runners/{runnerId}", "4.."):                          calls,
		`sum(nereus_http_request_seconds_count{route="POST /api/v1/run"})`:  calls,
		`sum(nereus_claims_total{result="granted"})`:                        2 * calls,
		`sum(nereus_runner_executions_count)`:                               2 * calls,
		`sum(nereus_runner_executions_sum)`:                                 3 * calls,
		moved("file", "in"):                                                 fileSize * calls,
		moved("file", "out"):                                                fileSize * calls,
		moved("blob", "in"):                                                 blobSize * calls,
		moved("blob", "out"):                                                blobSize * calls,
		moved("program", "in"):                                              3 * calls,
		moved("program", "out"):                                             (7 + 3) * calls,
		moved("snapshot", "in") + " > bool 0":                               1,
		moved("snapshot", "out") + " > bool 0":                              1,
		fmt.Sprint("max(nereus_store_used_bytes) >= bool ", blobSize*calls): 1,
		// Each runner that has started is idle or has ended.
		`sum(nereus_runner_start_seconds_count{sandbox="direct"}) - max(nereus_pool_runners{state="idle"}) - sum(nereus_verdicts_total{kind="runner"})`: 0,
		`sum(nereus_runner_start_seconds_sum) > bool 0`: 1,
	})
}

func checkEveryPanelHasData(t *testing.T) {
	type panel struct {
		Type, Title string
		Datasource  struct{ UID string }
		Targets     []struct{ Expr string }
	}
	panels := decode[struct{ Panels []panel }](t, readFile(t, example("dashboard.json"))).Panels
	require.NotEmpty(t, panels)
	variables := strings.NewReplacer("$job", "nereus", "$environment", "1", "$__rate_interval", "10m")
	for _, p := range panels {
		if p.Type == "row" {
			continue
		}
		assert.Equal(t, "${datasource}", p.Datasource.UID, p.Title)
		assert.NotEmpty(t, p.Targets, p.Title)
		for _, target := range p.Targets {
			cluster.Eventually(t, func(t *assert.CollectT) {
				assert.NotEmpty(t, query(t, variables.Replace(target.Expr)), "%s: %s", p.Title, target.Expr)
			})
		}
	}
}

// checkEveryAlertHasSeries ties the rules to the coordinator, since promtool tests them on series that are made up.
func checkEveryAlertHasSeries(t *testing.T) {
	selectors := regexp.MustCompile(`nereus_\w+({.*?})?`).FindAllString(readFile(t, example("alerts.yaml")), -1)
	require.NotEmpty(t, selectors)
	for _, selector := range selectors {
		selector = strings.Replace(selector, `"5.."`, `"4.."`, 1) // no request has failed
		cluster.Eventually(t, func(t *assert.CollectT) { assert.NotEmpty(t, query(t, selector), selector) })
	}
}

// renewEverything replaces both authorities and all that they have signed, under running coordinators and a running driver.
func (m monitored) renewEverything() {
	t := m.t
	const expiring = `count(ALERTS{alertname="NereusCertificateExpires", alertstate="firing"}) or vector(0)`
	const lasting = `count(nereus_certificate_expiry_timestamp_seconds > time() + 2000 * 24 * 3600) or vector(0)`
	awaitValues(t, map[string]float64{expiring: 4, lasting: 0}) // on each coordinator, the API's and the link's

	for _, files := range []certificates{m.files, certificatesIn(m.Dir)} {
		old, err := filepath.Glob(filepath.Join(filepath.Dir(files.ca), "*.pem"))
		require.NoError(t, err)
		for _, file := range old {
			require.NoError(t, os.Remove(file))
		}
		for _, step := range []string{"ca create", "cert create -server", "cert create -cli"} {
			files.create(t, step+" -days 3000")
		}
	}
	require.NoError(t, m.Servers[0].Stop(syscall.SIGKILL))
	require.NoError(t, m.Servers[0].Launch())
	awaitValues(t, map[string]float64{expiring: 0, lasting: 8}) // also the client's certificate for Nomad, and its authority

	// The command trusts only the new authority, and Nomad only the new certificate of its client.
	cluster.Eventually(t, func(t *assert.CollectT) {
		r := m.try("env", "apply", "2", "--image", cluster.ImageBusybox, "--pool", "0")
		assert.Zero(t, r.code, r.stderr)
	})
	// A successor serves only once the driver has dialled it, which takes the new authority.
	require.NoError(t, m.processes[0].Process.Signal(syscall.SIGHUP))
	m.processes[0].prints(`(?s)serving: .*serving: `)
	require.Equal(t, "renewed\n", m.must("run", "-e", "1", "--", "echo renewed"))
}
