package cli_test

import (
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"nereus/e2e/internal/callers"
)

func (o operator) as(name string) operator { return o.with("NEREUS_TOKEN=" + callers.Secret(name)) }

func TestCommandsServeEachRoleOrSayWhyNot(t *testing.T) {
	o := shared(t)
	client, observer := o.as(callers.Limited), o.as(callers.Observer)
	require.Equal(t, "42\n", client.must("run", "-e", debian, "--", "echo 42"))
	status := client.must("status")
	require.Regexp(t, `Token +limited, client, up to 3 runners, up to 1 MB`, status)
	require.NotContains(t, status, "node1")
	require.Regexp(t, `(?s)Token +prometheus, observer.*node1`, observer.must("status"))
	require.Regexp(t, `warning +nodes +not checked, since token limited is a client's`, client.must("doctor"))
	require.Regexp(t, `ok +node node1 +linked`, observer.must("doctor"))
	require.Contains(t, observer.must("env", "list"), "debian")

	for _, refused := range []result{
		client.try("env", "rm", debian), client.try("env", "apply", debian, "--pool", "1"),
		observer.try("run", "-e", debian, "--", "true"), observer.try("runner", "list"), observer.try("events"), observer.try("why", "anything"),
	} {
		require.NotZero(t, refused.code)
		require.Regexp(t, `token \w+ has the role \w+, which may not use`, refused.stderr)
	}
}

func TestStatusPageForEachRole(t *testing.T) {
	o := shared(t)
	o.as(callers.Owner).must("run", "-e", debian, "--", "echo of another")
	p := openPage(t, o.Coordinator.URL)
	p.shows("#sign-in", "API token")
	p.enter("#token", callers.Secret(callers.Observer))
	p.shows("#caller", `prometheus \(observer\)`)
	p.shows("#nodes", "node1")
	require.Empty(t, p.text("#console")+p.text("#endings"))

	p.click("#sign-out")
	p.do(chromedp.WaitVisible(chromedp.CSS("#sign-in")))
	p.enter("#token", callers.Secret(callers.Stranger))
	p.shows("#caller", `course-b \(client\)`)
	p.enter("#command", "echo my own")
	p.shows("#endings", "echo my own")
	require.NotContains(t, p.text("#endings"), "of another")
	require.Empty(t, p.text("#nodes"))
	p.keep("client")
}
