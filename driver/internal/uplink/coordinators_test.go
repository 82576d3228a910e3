package uplink

import (
	"io"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/yamux"
	"github.com/stretchr/testify/require"

	"nereus/driver/internal/config"
	"nereus/shared/link"
	"nereus/shared/wire"
)

const grace = time.Hour

// named returns a listener's port under a name that only the test resolves.
func named(listener net.Listener) string {
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	return "coordinators.test:" + port
}

func hosts(ips ...string) *atomic.Pointer[[]string] {
	var hosts atomic.Pointer[[]string]
	hosts.Store(&ips)
	return &hosts
}

func startAtAll(t *testing.T, listeners ...net.Listener) *Client {
	var settings config.Coordinator
	for _, listener := range listeners {
		settings.Addresses = append(settings.Addresses, listener.Addr().String())
	}
	return startWith(t, settings, nil)
}

// linkAs greets the next connection as a coordinator, and reads the snapshot.
func linkAs(t *testing.T, listener net.Listener, id string) *link.Session {
	session, err := admitAs(t, listener, "secret", link.Welcome{Coordinator: id, Grace: grace})
	require.NoError(t, err)
	for !nextReport(t, session).Synced {
	}
	return session
}

func nextReport(t *testing.T, session *link.Session) link.Report {
	report, err := wire.Expect[link.Report](session.Reports)
	require.NoError(t, err)
	report.Number = 0
	return report
}

// requireDropped greets the next connection as a coordinator, and expects the driver to hang up before its snapshot.
func requireDropped(t *testing.T, listener net.Listener, id string) {
	session, err := admitAs(t, listener, "secret", link.Welcome{Coordinator: id, Grace: grace})
	if err != nil { // the hang-up may overtake the result of writing the welcome
		require.ErrorIs(t, err, yamux.ErrSessionShutdown)
		return
	}
	_, err = session.Reports.Receive()
	require.ErrorIs(t, err, io.EOF)
}

func tell(t *testing.T, session *link.Session, request wire.Message) {
	stream, err := session.Open()
	require.NoError(t, err)
	defer stream.Close()
	require.NoError(t, stream.Send(request))
	_, err = wire.Expect[wire.Done](stream)
	require.NoError(t, err)
}

func isGone(client *Client, id string) bool {
	_, gone := client.Coordinator(id)
	return gone
}

func await(t *testing.T, condition func() bool) {
	t.Helper()
	require.Eventually(t, condition, time.Minute, time.Millisecond)
}

func TestEveryCoordinatorHearsOfChangesAndOfTheOthersNotices(t *testing.T) {
	first, second := listen(t), listen(t)
	startAtAll(t, first, second)
	one, two := linkAs(t, first, "one"), linkAs(t, second, "two")

	admitted, _ := ask(t, one, link.Admit{RunnerID: "a"})
	require.True(t, admitted.Admitted)
	notice := link.Notice{Coordinator: "one", Number: 7, Demand: []link.Demand{{Environment: 1, Waiting: 2}}}
	tell(t, one, notice)
	tell(t, two, link.Echo{Number: 2})
	tell(t, one, link.Echo{Number: 1})

	for session, want := range map[*link.Session][]link.Report{
		one: {{Task: &admitted}, {Echo: &link.Echo{Number: 1}}},
		two: {{Task: &admitted}, {Notice: &notice}, {Echo: &link.Echo{Number: 2}}},
	} {
		for _, report := range want {
			require.Equal(t, report, nextReport(t, session))
		}
	}
}

func TestACoordinatorWithTwoAddressesHasOneLink(t *testing.T) {
	first, second := listen(t), listen(t)
	startAtAll(t, first, second)
	session := linkAs(t, first, "one")
	requireDropped(t, second, "one")
	tell(t, session, link.Echo{})

	session.Close()
	linkAs(t, second, "one")
}

func TestACoordinatorIsGoneOnlyOnceAnotherAnswersInItsPlace(t *testing.T) {
	first, second := listen(t), listen(t)
	client := startAtAll(t, first, second)
	one := linkAs(t, first, "one")
	require.False(t, isGone(client, "an earlier driver's"), "it may be at the second address")
	two := linkAs(t, second, "two")
	require.True(t, isGone(client, "an earlier driver's"))

	one.Close()
	await(t, func() bool { return client.State().Problem != "" })
	require.Equal(t, first.Addr().String(), client.State().Problem)
	require.True(t, client.State().Up)
	wait, gone := client.Coordinator("one")
	require.Equal(t, grace, wait)
	require.False(t, gone)

	restarted := linkAs(t, first, "restarted")
	require.Equal(t, []bool{true, false, false}, []bool{isGone(client, "one"), isGone(client, "two"), isGone(client, "restarted")})
	require.Empty(t, client.State().Problem)

	two.Close()
	restarted.Close()
	await(t, func() bool { return !client.State().Up })
}

func TestRedialLinksTheSuccessorBesideTheOldOne(t *testing.T) {
	listener := listen(t)
	client := start(t, listener, "")
	old := linkAs(t, listener, "old")
	tell(t, old, link.Redial{})
	requireDropped(t, listener, "old") // its successor is not there yet
	successor := linkAs(t, listener, "successor")
	tell(t, old, link.Echo{})
	require.False(t, isGone(client, "old"))

	old.Close()
	await(t, func() bool { return isGone(client, "old") })
	tell(t, successor, link.Echo{})
	require.Empty(t, client.State().Problem)
}

func TestANameStandsForAllItsAddressesAsTheyChange(t *testing.T) {
	t.Parallel() // it waits for lookups
	first := listen(t)
	_, port, _ := net.SplitHostPort(first.Addr().String())
	second, third := listenAt(t, "127.0.0.2:"+port), listenAt(t, "127.0.0.3:"+port)
	ips := new(atomic.Pointer[[]string])
	client := startWith(t, config.Coordinator{Address: named(first)}, ips)
	awaitProblem(t, client, "no such host")

	ips.Store(&[]string{"127.0.0.1", "127.0.0.2"})
	one, two := linkAs(t, first, "one"), linkAs(t, second, "two")
	ips.Store(&[]string{"127.0.0.2", "127.0.0.3"})
	linkAs(t, third, "three")
	tell(t, one, link.Echo{})
	require.False(t, isGone(client, "one"), "its link outlasts its address")

	two.Close()
	one.Close()
	await(t, func() bool { return isGone(client, "one") })
	require.False(t, isGone(client, "two"))
	require.Empty(t, client.State().Problem, "the name leads to a link")
}

func TestImagesAreKnownOnlyWhenEachLinkedCoordinatorHasNamedThem(t *testing.T) {
	naming := func(keep *link.KeepImages) *coordinator {
		peer := &coordinator{link: &openLink{}}
		peer.link.images.Store(keep)
		return peer
	}
	one, other := naming(&link.KeepImages{Images: []string{"b", "a"}}), naming(&link.KeepImages{Images: []string{"c", "a"}})
	for _, tc := range []struct {
		name         string
		coordinators []*coordinator
		want         []string // nil if they are unknown
	}{
		{"none is linked", []*coordinator{{}}, nil},
		{"one is of an earlier release", []*coordinator{one, naming(nil)}, nil},
		{"one has not read all environments", []*coordinator{one, naming(&link.KeepImages{Incomplete: true})}, nil},
		{"all that are linked have", []*coordinator{one, {}, other}, []string{"a", "b", "c"}},
	} {
		names, known := (&Client{coordinators: tc.coordinators}).EnvironmentImages()
		require.Equal(t, tc.want, names, tc.name)
		require.Equal(t, tc.want != nil, known, tc.name)
	}
}
