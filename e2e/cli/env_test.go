package cli_test

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
)

func TestApplyFillsChangesAndRemoves(t *testing.T) {
	o := shared(t)
	r := o.try("env", "apply", "2", "--image", cluster.ImageBusybox, "--pool", "2", "--memory", "64")
	require.Zero(t, r.code, r.stderr)
	require.Regexp(t, `(?s)environment 2 created.*0 of 2 idle.*2 of 2 idle`, r.stderr)
	require.Regexp(t, `(?m)^2 +`+cluster.ImageBusybox+` +64 MB +no +2 +2 `, o.must("env", "list"))
	require.Contains(t, o.must("__complete", "run", "-e", ""), "2\t"+cluster.ImageBusybox)

	changed := decode[client.Environment](t, o.must("env", "apply", "2", "--pool", "1", "--json"))
	require.Equal(t, client.EnvironmentSpec{Image: cluster.ImageBusybox, PrewarmingPoolSize: 1, MemoryLimit: 64, CPULimit: 20}, changed.EnvironmentSpec)

	o.must("env", "apply", "2", "--image", cluster.ImageNoShell)
	require.Contains(t, o.must("runner", "list", "--json", "-e", "2", "--state", "idle"), cluster.ImageNoShell, "the old image's runners count as filled")

	r = o.try("env", "rm", "404", "2")
	require.Equal(t, result{"environment 2 deleted\n", "nereus: there is no environment 404\n", 1}, r)
	require.NotContains(t, o.must("env", "list"), cluster.ImageNoShell)
}

func TestApplySaysWhyAPoolCannotFill(t *testing.T) {
	o := shared(t)
	defer o.must("env", "rm", "3", "4")
	image := start(t, o.command("env", "apply", "3", "--image", "127.0.0.1:1/absent:1"))
	room := start(t, o.command("env", "apply", "4", "--image", cluster.ImageBusybox, "--cpu", "90000"))
	require.Equal(t, []int{1, 1}, []int{image.wait(), room.wait()})
	require.Regexp(t, "the pool cannot fill: .*127.0.0.1:1", image.output())
	require.Regexp(t, "the pool cannot fill: .*cpu exhausted on 2 nodes", room.output())

	refused := o.try("run", "-e", "4", "--wait", "0.2", "--", "true")
	require.Regexp(t, `no runner is available in environment 4 after .*: try again in \d`, refused.stderr)

	r := o.try("doctor")
	require.Equal(t, 1, r.code)
	require.Regexp(t, `failure +environment 4 .*cpu exhausted.*\n +fix: `, r.stdout)
}

// likePoseidon stands before a coordinator, knows only Poseidon's header, and fails the test at a harmful request.
func likePoseidon(t *testing.T, address string) string {
	target, err := url.Parse(address)
	require.NoError(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, http.MethodGet, r.Method)
		assert.NotContains(t, r.URL.Query(), "fetch")
		r.Header.Del("Authorization")
		r.URL.RawQuery = ""
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(front.Close)
	return front.URL
}

func TestImportFromASecondCoordinator(t *testing.T) {
	o := shared(t)
	o.MustNomad(t, "namespace", "apply", "old")
	old := o.with("NOMAD_NAMESPACE=old", "NEREUS_TOKEN=old-token", "NEREUS_ADDR=http://127.0.0.1:7300", "NEREUS_LINK_SECRET=unused")
	start(t, old.command("serve", "--listen", "127.0.0.1:7300", "--link-listen", "127.0.0.1:7301")).prints("read Nomad's state")
	old.must("env", "apply", "10", "--image", cluster.ImageBusybox, "--pool", "0", "--network", "--port", "80,8080", "--cpu", "30")
	old.must("env", "apply", "11", "--image", cluster.ImageBusybox, "--pool", "0")
	o.must("env", "apply", "11", "--image", cluster.ImageNoShell, "--pool", "0")
	defer o.must("env", "rm", "10", "11")
	source := likePoseidon(t, "http://127.0.0.1:7300")

	require.Contains(t, o.try("env", "import", source).stderr, "set POSEIDON_SERVER_TOKEN")
	o = o.with("POSEIDON_SERVER_TOKEN=old-token")
	require.Regexp(t, `10 .* created\n11 .* replaced\nDry run`, o.must("env", "import", source, "--dry-run", "--replace"))
	r := o.try("env", "import", source)
	require.Equal(t, 1, r.code)
	require.Regexp(t, `10 .* created\n11 .* kept .*--replace`, r.stdout)
	require.Regexp(t, `10 .* unchanged\n11 .* replaced\n`, o.must("env", "import", source, "--replace"))
	require.Subset(t, decode[[]client.Environment](t, o.must("env", "list", "--json")), decode[[]client.Environment](t, old.must("env", "list", "--json")))
}

func TestApplyKeepsAndClearsOptionalFields(t *testing.T) {
	o := shared(t)
	defer o.must("env", "rm", "5")
	apply := func(flags ...string) client.EnvironmentSpec {
		return decode[client.Environment](t, o.must(append([]string{"env", "apply", "5", "--json", "--no-wait"}, flags...)...)).EnvironmentSpec
	}
	want := apply("--image", cluster.ImageBusybox, "--pool", "0", "--max-pool", "1", "--runtime", "runc", "--processes", "300", "--disk", "50")
	require.Equal(t, []any{"runc", new(300), new(50)}, []any{want.Runtime, want.ProcessLimit, want.DiskLimit})
	require.Regexp(t, `(?m)^5 .* 300 +50 MB +-$`, o.must("env", "list"))
	want.PrewarmingPoolSize, want.MaxPoolSize = 2, 2
	require.Equal(t, want, apply("--pool", "2"))
	want.MaxPoolSize, want.Runtime, want.ProcessLimit = 0, "", nil
	require.Equal(t, want, apply("--max-pool", "0", "--runtime", "", "--processes", "0"))
}
