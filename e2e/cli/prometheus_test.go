package cli_test

import (
	"encoding/json"
	"math"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/e2e/cluster"
	"nereus/e2e/internal/callers"
	"nereus/e2e/internal/install"
)

const prometheusAddress = "127.0.0.1:9090"

func readFile(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(content)
}

// startPrometheus runs it with the configuration that docs/operations.md shows, at a quicker pace.
func startPrometheus(o operator, files certificates, targets string) {
	t, dir := o.t, filepath.Dir(files.ca)
	shown := regexp.MustCompile("(?s)```yaml\n(scrape_configs:.*?)```").FindStringSubmatch(readFile(t, filepath.Join(cluster.Root(), "docs", "operations.md")))
	require.NotNil(t, shown)
	config := "global: {scrape_interval: 1s, scrape_timeout: 1s, evaluation_interval: 1s}\n" + shown[1]
	config = strings.NewReplacer(`"nereus.example.com:7200"`, targets, "/usr/share/doc/nereus", cluster.Root()).Replace(config)
	writeFile(t, filepath.Join(dir, "nereus-token"), callers.Secret(callers.Observer))
	start(t, o.Command("prometheus", "--config.file", writeFile(t, filepath.Join(dir, "prometheus.yaml"), config),
		"--storage.tsdb.path", filepath.Join(dir, "series"), "--web.listen-address", prometheusAddress))
}

// query returns the values that are numbers.
func query(t require.TestingT, expression string) (values []float64) {
	response, err := http.PostForm("http://"+prometheusAddress+"/api/v1/query", url.Values{"query": {expression}})
	require.NoError(t, err)
	defer response.Body.Close()
	var answer struct {
		Error string
		Data  struct {
			Result []struct{ Value [2]json.RawMessage } // a time, and a number in quotes
		}
	}
	require.NoError(t, json.NewDecoder(response.Body).Decode(&answer))
	require.Empty(t, answer.Error, expression)
	for _, sample := range answer.Data.Result {
		value, err := strconv.ParseFloat(strings.Trim(string(sample.Value[1]), `"`), 64)
		require.NoError(t, err)
		if !math.IsNaN(value) {
			values = append(values, value)
		}
	}
	return values
}

// awaitValues waits until each expression has one value, which is the given one.
func awaitValues(t *testing.T, want map[string]float64) {
	t.Helper()
	cluster.Eventually(t, func(t *assert.CollectT) {
		for expression, value := range want {
			assert.Equal(t, []float64{value}, query(t, expression), expression)
		}
	})
}

func TestEveryAlertIsSilentWhileAllIsWellAndCanFire(t *testing.T) {
	t.Parallel()
	require.NoError(t, install.Run("promtool", "check", "rules", example("alerts.yaml")))
	require.NoError(t, install.Run("promtool", "test", "rules", "testdata/alerts.yaml"))
	expected := readFile(t, "testdata/alerts.yaml")
	alerts := regexp.MustCompile(`- alert: (\w+)`).FindAllStringSubmatch(readFile(t, example("alerts.yaml")), -1)
	require.NotEmpty(t, alerts)
	for _, alert := range alerts {
		assert.Contains(t, expected, `alertname="`+alert[1]+`"`)
	}
}
