package cli_test

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/e2e/internal/callers"
)

const (
	// pageToken has letters that a browser does not put into a header as they are.
	pageToken = "ключ-of-the-page"
	pageDate  = `\d{4}-\d\d-\d\d \d\d:\d\d:\d\d`
)

// watcher is an operator with the status page open.
type watcher struct {
	page
	o operator
}

func TestStatusPageInTrouble(t *testing.T) {
	t.Parallel()
	options := cluster.Options{Token: pageToken, Settings: callers.Settings, Cuttable: true, CoordinatorEnv: []string{"NEREUS_CLAIM_WAIT=2m"}}
	cluster.Run(t, options, func(c *cluster.Cluster) {
		operate(t, c).must("env", "apply", "1", "--image", cluster.ImageBusybox, "--pool", "2")
		tab := openPage(t, c.Coordinator.URL)
		tab.shows("#sign-in", "API token")
		tab.enter("#token", pageToken)
		for _, scene := range []struct {
			name string
			play func(watcher)
		}{
			{"an ineligible node", watcher.seesAnIneligibleNode},
			{"an unlinked node", watcher.seesAnUnlinkedNode},
			{"the console's streams", watcher.runsInTheConsole},
			{"the console's environment is deleted", watcher.losesTheConsolesEnvironment},
			{"endings arrive under the pointer", watcher.clicksWhileEndingsArrive},
			{"snapshots", watcher.findsSnapshots},
			{"a thousand endings", watcher.findsAMishapInAFlood},
			{"thirty environments", watcher.seesThirtyEnvironments},
			{"a phone", watcher.readsOnAPhone},
			{"a second coordinator", watcher.seesASecondCoordinator},
			{"the coordinator hangs", watcher.seesAHang},
			{"the coordinator dies", watcher.seesAnOutage},
			{"signing in", watcher.signsIn},
			{"the token is withdrawn", watcher.losesItsToken},
		} {
			passed := t.Run(scene.name, func(t *testing.T) {
				w := watcher{page{t, tab.ctx}, operate(t, c)}
				w.do(chromedp.EmulateViewport(desktopWidth, screenHeight), chromedp.MouseEvent(input.DispatchMouseEventTypeMouseMoved, 0, 0), chromedp.Reload())
				w.shows("#pools", `2\s*idle`)
				scene.play(w)
			})
			if !passed {
				return
			}
		}
	})
}

// end brings about some executions' endings, and their runner's.
func (w watcher) end(count int, command string) {
	steps := slices.Repeat([]client.Step{{Program: client.Program{Command: command}}}, count)
	_, err := w.o.api().Run(w.t.Context(), client.RunRequest{EnvironmentID: 1, Steps: steps})
	require.NoError(w.t, err)
}

func (w watcher) seesAnIneligibleNode() {
	node := w.o.Nodes[0].ID
	w.o.MustNomad(w.t, "node", "eligibility", "-disable", node)
	w.shows("#nodes", `node1\s+ready ineligible\s+up since `+pageDate)
	require.Regexp(w.t, `node1 .* ready, ineligible `, w.o.must("status"))
	w.o.MustNomad(w.t, "node", "eligibility", "-enable", node)
	w.shows("#nodes", `node1\s+ready\s+up`)
}

func (w watcher) seesAnUnlinkedNode() {
	link := w.o.Coordinator.Link(w.o.Nodes[0])
	link.Cut()
	defer link.Heal()
	const why = "its runners are on node node1, whose link is down"
	w.shows("#pools", why+`\s+0\s*idle`)
	w.shows("#nodes", `(?s)down since.*figures as last reported`)
	w.shows("#health", `1 pool with a problem\s+1 node with a problem`)
	require.Contains(w.t, w.o.must("status"), why)
	w.keep("unlinked")
}

func (w watcher) runsInTheConsole() {
	w.fill("#stdin", "no end of line")
	w.enter("#command", `read line && printf %s "$line"; printf complaint >&2`)
	w.shows("#result", "exited 0")
	require.Equal(w.t, []string{"no end of line", "complaint"}, []string{w.text(".stdout pre"), w.text(".stderr pre")})
	success := w.style("#result .badge", "color")

	w.enter("#command", "yes out | head -c 1000000; yes err | head -c 1000000 >&2; exit 1")
	w.shows("#result", "exited 1")
	require.NotEqual(w.t, success, w.style("#result .badge", "color"))
	for stream, line := range map[string]string{"stdout": "out\n", "stderr": "err\n"} {
		require.Equal(w.t, stream+", cut after 16 KiB", w.text("."+stream+" figcaption"))
		require.Equal(w.t, strings.Repeat(line, 16<<10/len(line)), w.text("."+stream+" pre"))
	}
	w.shows("#reasons", `exited 0 · 1\s+exited non-zero · 1`)
	require.NotEqual(w.t, w.style(`[data-key="exited 0"]`, "color"), w.style(`[data-key="exited non-zero"]`, "color"))
	w.scrollTo("#output")
	w.keep("console")

	w.fill("#time-limit", "900")
	w.shows("#pools", `0\s*used`)
	w.enter("#command", "sleep 900")
	w.shows("#pools", `1\s*used`)
	w.click("#cancel")
	w.shows("#result", "Cancelled")
	w.shows("#pools", `0\s*used`)
}

func (w watcher) losesTheConsolesEnvironment() {
	w.o.must("env", "apply", "2", "--image", cluster.ImageDebian, "--pool", "0")
	w.shows("#environment", "2: debian:1")
	w.fill("#environment", "2")
	w.o.must("env", "rm", "2")
	w.shows("#notice", "Environment 2 has been deleted")
	w.enter("#command", "echo astray")
	require.Equal(w.t, "Nothing was run.", w.text("#result"))

	w.fill("#environment", "1")
	require.Empty(w.t, w.text("#notice"))
	w.enter("#command", "echo chosen")
	w.shows("#endings", "echo chosen")
	require.NotContains(w.t, w.text("#endings"), "astray")
}

func (w watcher) clicksWhileEndingsArrive() {
	const focused = `document.activeElement.innerText`
	w.end(1, "echo aimed at")
	w.shows("#endings", `(?s)released.*echo aimed at`)
	w.scrollTo("#endings")
	execution := evaluate[string](w.page, `[...document.querySelectorAll(".ending")].find(e => e.innerText.includes("aimed at")).dataset.key`)
	row := w.box(fmt.Sprintf("[data-key=%q]", execution))
	x, y := row.Left+row.Width/2, row.Top+row.Height/2
	w.do(chromedp.MouseEvent(input.DispatchMouseEventTypeMouseMoved, x, y))
	w.do(chromedp.MouseEvent(input.DispatchMouseEventTypeMousePressed, x, y, chromedp.ButtonLeft, chromedp.ClickCount(1)))
	w.end(3, "kill -BUS $$") // a new reason, whose filter might push the list down
	w.shows("#newer", "Paused: show [4-5] new")
	w.do(chromedp.MouseEvent(input.DispatchMouseEventTypeMouseReleased, x, y, chromedp.ButtonLeft, chromedp.ClickCount(1)))
	w.shows("#timeline", `(?s)command\s+echo aimed at.*`+pageDate)
	w.keep("timeline")

	// The keyboard's focus holds the list as the pointer did.
	w.do(chromedp.MouseEvent(input.DispatchMouseEventTypeMouseMoved, 0, 0), chromedp.KeyEvent(kb.Escape), chromedp.KeyEvent(kb.ArrowUp), chromedp.KeyEvent(kb.ArrowDown))
	w.end(1, "true")
	w.shows("#newer", "Paused: show [6-9] new")
	require.Contains(w.t, evaluate[string](w.page, focused), "echo aimed at")
	require.Equal(w.t, row, w.box(":focus"))

	w.click("#newer")
	require.Contains(w.t, w.text("#endings"), "signaled 7")
	require.Contains(w.t, evaluate[string](w.page, focused), "echo aimed at", "a row that moves keeps the focus")
	w.do(chromedp.KeyEvent(kb.Enter))
	w.shows("#timeline", "echo aimed at")
}

func (w watcher) findsSnapshots() {
	api := callers.As(callers.Owner, w.o.api())
	for _, wanted := range []bool{true, false} {
		claim, err := api.Claim(w.t.Context(), client.ClaimRequest{EnvironmentID: 1, SnapshotOnEnd: wanted})
		require.NoError(w.t, err)
		w.enter("#query", claim.RunnerID)
		w.shows("#timeline", `(?s)It has not ended.*caller\s+course-a`)
		require.NoError(w.t, api.SetInactivityTimeout(w.t.Context(), claim.RunnerID, 1))
		snapshot := "none: its claim did not set snapshotOnEnd"
		if wanted {
			cluster.Eventually(w.t, func(t *assert.CollectT) {
				runner, err := api.Runner(w.t.Context(), claim.RunnerID)
				require.NoError(t, err)
				require.NotEmpty(t, runner.SnapshotID)
				snapshot = runner.SnapshotID
			})
		}
		w.shows("#timeline", `(?s)inactive.*snapshot\s+`+snapshot)
		w.do(chromedp.KeyEvent(kb.Escape))
		w.shows("#endings", claim.RunnerID+`\s+course-a`)
	}
}

func (w watcher) findsAMishapInAFlood() {
	killed := w.o.claim(nil).ID
	require.NoError(w.t, w.o.KillRunner(killed))
	w.shows("#reasons", "killed_externally · 1")
	w.end(1000, "true")
	for range 2 { // as they arrive, and for one who opens the page later
		w.shows("#extent", `^Listed: 100 of 5\d\d\. The page keeps 500 of each reason, and has dropped 5\d\d\.$`)
		w.click("#reasons [data-key=unexpected]")
		require.Regexp(w.t, `killed_externally.*\s+runner `+killed, w.text("#endings"))
		require.NotContains(w.t, w.text("#endings"), "exited")
		w.do(chromedp.Reload())
	}
	w.shows("#extent", "Listed: 100 of 5")
	w.click("#older")
	require.Equal(w.t, 200, w.count(".ending"))

	w.fill("#query", killed[:10])
	require.Equal(w.t, 1, w.count(".ending"))
	require.Contains(w.t, w.text("#endings"), killed)
	w.enter("#query", "no-such-id")
	w.shows("#timeline", `no node remembers .*"no-such-id"`)

	// A flood of the mishap's own reason would take 1,000 runners, so a second copy of the page's history is fed directly.
	require.Equal(w.t, []string{"0"}, evaluate[[]string](w.page, `import("./ui/history.js?copy").then(({remember, newestFirst}) => {
		for (let i = 0; i <= 1000; i++) remember({subject: String(i), verdict: {reason: "runner_ended", expected: i > 0, time: "2026-01-01"}});
		return newestFirst().filter(({verdict}) => !verdict.expected).map(({subject}) => subject);
	})`))
}

func (w watcher) seesThirtyEnvironments() {
	const path, broken = "registry.invalid/faculty-of-engineering/introduction-to-programming/", 30
	for id := 2; id <= broken; id++ {
		// With no runner, nothing asks for the image.
		spec := client.EnvironmentSpec{Image: fmt.Sprintf("%sexecution-environment-python:3.%d", path, id), CPULimit: 20, MemoryLimit: 64}
		if id == broken {
			spec.Image, spec.PrewarmingPoolSize, spec.User = cluster.ImageBusybox, 1, new("absent")
		}
		_, err := w.o.api().PutEnvironment(w.t.Context(), id, spec)
		require.NoError(w.t, err)
	}
	w.shows(".pool:first-child", `(?s)Environment 30.*absent`)
	w.shows("#health", "1 pool with a problem")
	w.shows(`.pool[data-key="29"] h3`, `^execution-environment-python:3\.29$`)
	w.shows("#environment", `29: execution-environment-python:3\.29`)
	for _, width := range []int64{desktopWidth, phoneWidth} {
		w.do(chromedp.EmulateViewport(width, screenHeight))
		require.Equal(w.t, 30, evaluate[int](w.page, `[...document.querySelectorAll(".pool h3")].filter(e => e.scrollWidth <= e.clientWidth).length`), "names that fit")
		w.scrollTo("header")
		w.keep(fmt.Sprint("thirty-", width))
	}
	for id := 2; id <= broken; id++ {
		require.NoError(w.t, w.o.api().DeleteEnvironment(w.t.Context(), id))
	}
}

func (w watcher) readsOnAPhone() {
	w.do(chromedp.EmulateViewport(phoneWidth, screenHeight))
	w.end(1, "echo a command that is longer than the screen of a phone is wide")
	w.shows("#endings", "echo a command")
	require.Greater(w.t, w.box(".ending .subject").Width, 300.0)
	require.Empty(w.t, evaluate[[]string](w.page, `[...document.querySelectorAll("html, .card, #endings")].filter(e => e.scrollWidth > e.clientWidth).map(e => e.innerText)`), "too wide")
	for _, part := range []string{"nodes", "endings"} {
		w.scrollTo("#" + part)
		w.keep("phone-" + part)
	}
	w.click(".ending")
	w.shows("#timeline", "was claimed")
	require.Greater(w.t, w.box(".fact").Width, 300.0)
	w.keep("phone-timeline")
}

func (w watcher) seesASecondCoordinator() {
	second, err := w.o.AddCoordinator() // which no driver dials
	require.NoError(w.t, err)
	require.NoError(w.t, second.Start())
	w.shows("#coordinators", `(?s)\(this one\)\s+leader.*follower.*0, not node1`)
	require.NoError(w.t, second.Stop(syscall.SIGTERM))
}

// requireOldFigures waits for the warning, which must stay in view at the page's end.
func (w watcher) requireOldFigures() {
	w.shows("#outage", `No answer from the coordinator.*All figures are as of `+pageDate)
	require.Empty(w.t, w.text("#health"))
	for _, part := range []string{"pools", "nodes", "coordinators"} {
		require.Regexp(w.t, `^as of `+pageDate, w.text("#"+part+"-age"))
		require.Equal(w.t, "grayscale(1)", w.style("section:has(#"+part+") > div", "filter"))
	}
	w.scrollTo("#run")
	require.Negative(w.t, w.box("header").Top+w.box("header").Height)
	require.Zero(w.t, w.box("#outage").Top)
}

func (w watcher) seesAHang() {
	require.NoError(w.t, w.o.Coordinator.Pause())
	w.requireOldFigures()
	require.NoError(w.t, w.o.Coordinator.Resume())
	w.shows("#health", "Coordinator ready")
	require.Empty(w.t, w.text("#outage"))
}

func (w watcher) seesAnOutage() {
	coordinator := w.o.Coordinator
	w.end(1, "echo before")
	w.shows("#endings", "echo before")
	require.NoError(w.t, coordinator.Stop(syscall.SIGKILL))
	w.requireOldFigures()
	w.shows("#feed-problem", "not live")
	w.keep("outage")

	coordinator.Nomad.Cut()
	require.NoError(w.t, coordinator.Launch())
	w.shows("#pools", "^The environments have not been read from Nomad yet.$")
	w.shows("#notice", "not been read")
	w.shows("#warnings", "cannot reach Nomad")
	w.scrollTo("header")
	w.keep("without-nomad")

	coordinator.Nomad.Heal()
	w.shows("#pools", `2\s*idle`)
	require.Empty(w.t, w.text("#outage")+w.text("#notice"))
	require.Equal(w.t, "none", w.style("#pools", "filter"))
	require.Positive(w.t, w.count(".chart .gap"))
	require.Zero(w.t, evaluate[int](w.page, `(() => {
		const gaps = [...document.querySelectorAll(".chart .gap")].map(gap => gap.getBBox()).map(({x, width}) => x + width / 2);
		const lines = [...document.querySelectorAll(".chart polyline")].map(line => line.getBBox());
		return lines.filter(({x, width}) => gaps.some(middle => x < middle && middle < x + width)).length;
	})()`), "lines across a gap")

	w.end(1, "echo after")
	w.shows("#endings", `(?s)echo after.*Endings before this one may be missing.*echo before`)
	require.Regexp(w.t, `Endings may be missing in 1 gap, last before `+pageDate, w.text("#extent"))
	require.Empty(w.t, w.text("#feed-problem"))
	w.keep("after-outage")
}

func (w watcher) signsIn() {
	w.click("#sign-out")
	w.do(chromedp.WaitVisible(chromedp.CSS("#sign-in")))
	for _, wrong := range []string{"пароль", "a\x01b"} {
		w.enter("#token", wrong)
		w.shows("#refusal", "The token was refused")
		require.Empty(w.t, w.text("#outage"))
	}

	require.NoError(w.t, w.o.Coordinator.Stop(syscall.SIGKILL))
	w.enter("#token", "wrong during an outage")
	w.shows("#outage", "No answer from the coordinator")
	require.NoError(w.t, w.o.Coordinator.Start())
	w.shows("#refusal", "The token was refused")
	require.Empty(w.t, w.text("#outage"))
	w.keep("sign-in")

	w.enter("#token", pageToken)
	w.shows("#caller", `default \(admin\)`)
}

func (w watcher) losesItsToken() {
	w.click("#sign-out")
	w.do(chromedp.WaitVisible(chromedp.CSS("#sign-in")))
	w.enter("#token", callers.Secret(callers.Owner))
	w.shows("#environment", "busybox")
	w.enter("#command", "echo private")
	w.shows("#endings", "echo private")
	require.NoError(w.t, w.o.WriteSettings(strings.Replace(callers.Settings, callers.Secret(callers.Owner), "another-secret-of-some-length", 1)))
	require.NoError(w.t, w.o.Coordinator.Reload())
	w.do(chromedp.WaitVisible(chromedp.CSS("#sign-in")))
	w.shows("#refusal", "The token was refused")
	require.NotContains(w.t, evaluate[string](w.page, "document.body.textContent"), "private")
}
