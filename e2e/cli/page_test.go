package cli_test

import (
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/chromedp/chromedp"
	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/require"

	"nereus/e2e/cluster"
	"nereus/e2e/internal/callers"
)

func TestStatusPage(t *testing.T) {
	o := shared(t)
	status, body := fetch(t, o.Coordinator.URL+"/", "")
	require.Equal(t, http.StatusOK, status)
	require.NotContains(t, body, cluster.ImageDebian)

	p := openPage(t, o.Coordinator.URL)
	p.shows("#sign-in", "API token")
	p.enter("#token", "wrong")
	p.shows("#sign-in", "refused")
	require.Empty(t, p.text("#dashboard"))
	p.enter("#token", token)
	p.shows("#pools", `(?s)debian:1\s+Environment 1 · nereus-local/.*3\s*idle\s*0\s*used.*\d+\s*vacant.*sandbox direct`)
	p.shows("#coordinators", `(?s)\(this one\)\s+leader.*\s2\s*$`)
	p.shows("#nodes", `(?s)node1\s+ready\s+up.*direct \(crun .*node2\s+ready\s+up`)

	runner := o.claim(nil)
	p.shows("#pools", `1\s*used`)
	require.Regexp(t, `,100 .*,\d\d$`, evaluate[string](p, `document.querySelector("polyline.used").getAttribute("points")`))
	o.must("runner", "rm", runner.ID)

	const markup = `<img src=x onerror=document.title=1>`
	p.enter("#command", "echo '"+markup+"'; kill -BUS $$")
	p.shows("#result", "signaled 7")
	require.Equal(t, markup+"\n", p.text("#output pre"))

	p.shows("#reasons", `(?s)released · \d+.*signaled · \d+`)
	p.click(`#reasons [data-key=signaled]`)
	p.shows("#endings", `^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\s+signaled 7\s+\$ echo '<img`)
	require.NotContains(t, p.text("#endings"), "released")
	p.click(".ending")
	p.shows("#timeline", `(?s)signaled 7.*caller\s+default.*was claimed.*<img src=x`)

	require.Equal(t, 1, evaluate[int](p, `document.images.length`), "users' text became markup")
	require.Empty(t, evaluate[[]string](p, `performance.getEntriesByType("resource").map(r => r.name).filter(n => !n.startsWith(location.origin) || n.includes(%q))`, token))

	p.click("#sign-out")
	p.do(chromedp.WaitVisible(chromedp.CSS("#sign-in")))
	if *screenshot {
		takeScreenshot(o, p)
	}
}

// takeScreenshot gives the page something to show first.
func takeScreenshot(o operator, p page) {
	require.NoError(o.t, o.ConfigureScheduler(func(c *nomad.SchedulerConfiguration) { c.SchedulerAlgorithm = nomad.SchedulerAlgorithmSpread }))
	o.must("env", "apply", "2", "--image", cluster.ImageBusybox, "--pool", "2", "--max-pool", "8", "--memory", "64")
	o.must("env", "apply", "3", "--image", cluster.ImageDebian, "--pool", "1", "--memory", "512", "--network")
	defer o.must("env", "rm", "2", "3")
	p.enter("#token", token)
	for _, command := range []string{"sleep 600", hog, "python3 -c 'print(6 * 7)'", "make test"} {
		var others []*running
		for range 3 {
			others = append(others, start(o.t, o.command("run", "-e", "2", "--", "sleep 2")))
		}
		o.as(callers.Owner).try("run", "-e", "3", "--", "sleep 1")
		for _, other := range others {
			other.wait()
		}
		o.try("run", "-e", debian, "-t", "3", "--", command)
	}
	defer o.must("runner", "rm", o.claim(nil).ID)
	p.enter("#command", "echo grading; "+hog)
	p.shows("#result", "oom_killed")
	p.shows("#pools", `3\s*idle\s*1\s*used`)
	p.shows("#endings", "echo grading")
	image, err := chromedp.Run(p.ctx, chromedp.FullScreenshot(100))
	require.NoError(o.t, err)
	require.NoError(o.t, os.WriteFile(filepath.Join(cluster.Root(), "docs", "status-page.png"), image, 0o644))
}
