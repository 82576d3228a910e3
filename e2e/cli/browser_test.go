package cli_test

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/e2e/cluster"
)

// Run does not pass flags on to a test with a cluster of its own, so this is a variable.
var screenshots = os.Getenv("NEREUS_SCREENSHOTS")

var screenshot = flag.Bool("screenshot", false, "write docs/status-page.png")

const desktopWidth, phoneWidth, screenHeight = 1280, 390, 860

// page is a tab of a real Chromium.
type page struct {
	t   *testing.T
	ctx context.Context
}

func openPage(t *testing.T, address string) page {
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.NoSandbox, chromedp.WSURLReadTimeout(2*time.Minute))
	ctx, stopWaiting := context.WithTimeout(context.Background(), 5*time.Minute)
	ctx, stopBrowser := chromedp.NewExecAllocator(ctx, options...)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(func() { closeTab(); stopBrowser(); stopWaiting() })
	p := page{t, ctx}
	p.do(chromedp.EmulateViewport(desktopWidth, screenHeight), chromedp.Navigate(address))
	return p
}

func (p page) do(steps ...chromedp.Action[chromedp.Void]) {
	p.t.Helper()
	require.NoError(p.t, chromedp.Do(p.ctx, steps...))
}

func evaluate[T any](p page, format string, args ...any) T {
	p.t.Helper()
	value, err := chromedp.Run(p.ctx, chromedp.Evaluate[T](fmt.Sprintf(format, args...), chromedp.EvalAwaitPromise))
	require.NoError(p.t, err)
	return value
}

func (p page) text(selector string) string {
	return evaluate[string](p, `(e => e?.checkVisibility() ? e.innerText : "")(document.querySelector(%q))`, selector)
}

func (p page) shows(selector, pattern string) {
	p.t.Helper()
	cluster.Eventually(p.t, func(t *assert.CollectT) { assert.Regexp(t, pattern, p.text(selector)) })
}

// click finds and clicks in one step, and leaves the pointer where it is.
func (p page) click(selector string) {
	p.t.Helper()
	require.True(p.t, evaluate[bool](p, `(e => (e?.click(), e !== null))(document.querySelector(%q))`, selector), selector)
}

// fill replaces a field's text as pasting does.
func (p page) fill(selector, text string) {
	p.t.Helper()
	evaluate[bool](p, `(e => (e.value = %q, e.dispatchEvent(new Event("input")), e.dispatchEvent(new Event("change"))))(document.querySelector(%q))`, text, selector)
}

func (p page) enter(selector, text string) {
	p.t.Helper()
	p.fill(selector, text)
	p.do(chromedp.SendKeys(chromedp.CSS(selector), "\r"))
}

func (p page) count(selector string) int {
	p.t.Helper()
	return evaluate[int](p, `document.querySelectorAll(%q).length`, selector)
}

func (p page) style(selector, property string) string {
	p.t.Helper()
	return evaluate[string](p, `getComputedStyle(document.querySelector(%q))[%q]`, selector, property)
}

// box is an element's place in the window.
type box struct {
	Left   float64 `json:"left"`
	Top    float64 `json:"top"`
	Width  float64 `json:"width"`
	Height float64 `json:"height"`
}

func (p page) box(selector string) box {
	p.t.Helper()
	return evaluate[box](p, `(({left, top, width, height}) => ({left, top, width, height}))(document.querySelector(%q).getBoundingClientRect())`, selector)
}

func (p page) scrollTo(selector string) {
	p.t.Helper()
	evaluate[bool](p, `(document.querySelector(%q).scrollIntoView({block: "center"}), true)`, selector)
}

// keep saves what the window shows, light and dark, if NEREUS_SCREENSHOTS names a folder.
func (p page) keep(name string) {
	if screenshots == "" {
		return
	}
	for _, scheme := range []string{"dark", "light"} {
		p.do(chromedp.Func(func(ctx context.Context, tab *chromedp.Target) error {
			features := []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}
			_, err := cdp.Call(ctx, tab, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: features})
			return err
		}))
		image, err := chromedp.Run(p.ctx, chromedp.CaptureScreenshot())
		require.NoError(p.t, err)
		require.NoError(p.t, os.WriteFile(filepath.Join(screenshots, name+"-"+scheme+".png"), image, 0o644))
	}
}
