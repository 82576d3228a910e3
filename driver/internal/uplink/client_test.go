package uplink

import (
	"context"
	"crypto/tls"
	"encoding/pem"
	"errors"
	"io"
	"net"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/driver/internal/config"
	"nereus/driver/internal/journal"
	"nereus/driver/internal/roster"
	"nereus/shared/lifecycle"
	"nereus/shared/link"
	"nereus/shared/verdict"
	"nereus/shared/wire"
)

// bareNode has records and no containers.
type bareNode struct{ *roster.Roster }

func (bareNode) JournalChanged()                                       {}
func (bareNode) LinksChanged()                                         {}
func (bareNode) Offerable(*roster.Entry) error                         { return nil }
func (bareNode) Leased(*roster.Entry)                                  {}
func (bareNode) Relay(*roster.Entry, string, *wire.Conn) error         { return nil }
func (bareNode) Collect(*wire.Conn) error                              { return nil }
func (bareNode) RefreshImage(context.Context, link.RefreshImage) error { return nil }
func (bareNode) Fill(r link.Fill) (link.Task, error) {
	return link.Task{}, lifecycle.SlotGone(r.AllocID)
}
func (bareNode) CloseSlot(r link.CloseSlot) (link.Task, error) {
	return link.Task{}, lifecycle.SlotGone(r.AllocID)
}

func listen(t *testing.T) net.Listener { return listenAt(t, "127.0.0.1:0") }

func listenAt(t *testing.T, address string) net.Listener {
	listener, err := net.Listen("tcp", address)
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener
}

// start runs a client whose node has the idle runner "a".
func start(t *testing.T, listener net.Listener, caFile string) *Client {
	return startWith(t, config.Coordinator{Address: listener.Addr().String(), CAFile: caFile}, nil)
}

// startWith is start for any addresses. A name stands for what hosts holds at the time.
func startWith(t *testing.T, settings config.Coordinator, hosts *atomic.Pointer[[]string]) *Client {
	store, contents := journal.Open(t.TempDir(), hclog.NewNullLogger())
	node := bareNode{roster.New(store, contents, roster.Retention{Age: time.Hour, Count: 10})}
	store.Start(node)
	node.Add(journal.Task{Task: link.Task{ID: "a", AllocID: "alloc", State: link.Idle, Runner: true}})
	settings.Secret = "secret"
	client := New(settings, link.Identity{Token: "token"}, node.Roster, node, hclog.NewNullLogger())
	if hosts != nil {
		client.lookUp = func(context.Context, string) ([]string, error) {
			if ips := hosts.Load(); ips != nil {
				return *ips, nil
			}
			return nil, errors.New("no such host")
		}
	}
	var running sync.WaitGroup
	running.Go(func() { client.Run(t.Context()) })
	t.Cleanup(func() { running.Wait(); store.Close() })
	return client
}

func admit(t *testing.T, listener net.Listener, secret string) (*link.Session, error) {
	return admitAs(t, listener, secret, link.Welcome{Coordinator: "first"})
}

func admitAs(t *testing.T, listener net.Listener, secret string, welcome link.Welcome) (*link.Session, error) {
	conn, err := listener.Accept()
	require.NoError(t, err)
	session, _, err := link.AdmitDriver(conn, secret, func(link.Peer) link.Welcome { return welcome })
	t.Cleanup(session.Close)
	return session, err
}

func ask(t *testing.T, session *link.Session, request wire.Message) (link.Task, wire.Code) {
	stream, err := session.Open()
	require.NoError(t, err)
	defer stream.Close()
	require.NoError(t, stream.Send(request))
	task, err := wire.Expect[link.Task](stream)
	return task, wire.CodeOf(err)
}

func TestEachLinkOpensWithASnapshot(t *testing.T) {
	listener := listen(t)
	start(t, listener, "")
	for _, want := range []link.State{link.Idle, link.Claimed} {
		session, err := admit(t, listener, "secret")
		require.NoError(t, err)
		var reports [3]link.Report
		for i := range reports {
			reports[i], err = wire.Expect[link.Report](session.Reports)
			require.NoError(t, err)
			require.EqualValues(t, i+1, reports[i].Number)
		}
		require.NotNil(t, reports[0].Node)
		require.Equal(t, want, reports[1].Task.State)
		require.True(t, reports[2].Synced)
		ask(t, session, link.Claim{RunnerID: "a", Lease: link.Lease{ClaimID: "claim"}})
		session.Close()
	}
}

func TestACoordinatorGetsOnlyTheReportsThatItKnows(t *testing.T) {
	slot, task := link.Report{Slot: &link.Slot{AllocID: "alloc"}}, link.Report{Task: &link.Task{ID: "a"}}
	notice := link.Report{Notice: &link.Notice{Coordinator: "other"}}
	for version, want := range map[int][]link.Report{
		link.PeersVersion: {slot, task, notice}, link.SlotsVersion: {slot, task}, link.SlotsVersion - 1: {task},
	} {
		driver, coordinator := net.Pipe()
		go func() {
			defer driver.Close()
			out := reporter{conn: wire.NewConn(driver), version: version}
			for i, report := range []link.Report{slot, task, notice} {
				assert.NoError(t, out.send(report, i < 2))
			}
		}()
		in := wire.NewConn(coordinator)
		for i, report := range want {
			got, err := wire.Expect[link.Report](in)
			require.NoError(t, err)
			report.Number = uint64(i + 1)
			require.Equal(t, report, got)
		}
		_, err := in.Receive()
		require.ErrorIs(t, err, io.EOF)
	}
}

func TestOperations(t *testing.T) {
	listener := listen(t)
	start(t, listener, "")
	session, err := admit(t, listener, "secret")
	require.NoError(t, err)
	released := verdict.New(verdict.Released, verdict.FromCoordinator, time.Now(), "asked")
	for _, step := range []struct {
		request wire.Message
		state   link.State
		code    wire.Code
	}{
		{link.Claim{RunnerID: "b", Lease: link.Lease{ClaimID: "first"}}, "", wire.Gone},
		{link.Claim{RunnerID: "a"}, "", wire.Invalid},
		{link.Claim{RunnerID: "a", Lease: link.Lease{ClaimID: "first"}}, link.Claimed, ""},
		{link.Claim{RunnerID: "a", Lease: link.Lease{ClaimID: "second"}}, link.Claimed, ""},
		{link.Retire{RunnerID: "a", Verdict: released}, link.Claimed, ""},
		{link.End{RunnerID: "a"}, "", wire.Invalid},
		{link.End{RunnerID: "a", Verdict: released}, link.Ended, ""},
		{link.End{RunnerID: "a", Verdict: released}, "", wire.Gone},
		{link.Amend{RunnerID: "a"}, link.Ended, ""},
		{link.Describe{ID: "alloc"}, link.Ended, ""},
		{link.Fill{AllocID: "alloc"}, "", wire.Gone},
		{link.CloseSlot{AllocID: "alloc"}, "", wire.Gone},
		{wire.Watch{}, "", wire.Unsupported},
	} {
		task, code := ask(t, session, step.request)
		require.Equal(t, step.code, code, "%+v", step.request)
		require.Equal(t, step.state, task.State, "%+v", step.request)
		if code == "" {
			require.Equal(t, "first", task.Lease.ClaimID)
		}
	}
}

func awaitProblem(t *testing.T, client *Client, words string) {
	require.Eventually(t, func() bool { return client.State().Problem != "" }, time.Minute, time.Millisecond)
	require.Contains(t, client.State().Problem, words)
}

func TestNamesAWrongSecret(t *testing.T) {
	listener := listen(t)
	client := start(t, listener, "")
	_, err := admit(t, listener, "another")
	require.Error(t, err)
	awaitProblem(t, client, link.ErrSecret.Error())
}

func TestUsesTLSWithAnAuthority(t *testing.T) {
	server := httptest.NewTLSServer(nil) // only for its certificate
	server.Close()
	caFile := filepath.Join(t.TempDir(), "ca.pem")
	require.NoError(t, os.WriteFile(caFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))
	listener := tls.NewListener(listen(t), &tls.Config{Certificates: server.TLS.Certificates})
	start(t, listener, caFile)
	_, err := admit(t, listener, "secret")
	require.NoError(t, err)

	awaitProblem(t, start(t, listen(t), caFile+".absent"), "coordinator.ca_file")

	// The certificate is good for the address that the name stands for, but not for the name.
	listener = tls.NewListener(listen(t), &tls.Config{Certificates: server.TLS.Certificates})
	client := startWith(t, config.Coordinator{Address: named(listener), CAFile: caFile}, hosts("127.0.0.1"))
	_, err = admit(t, listener, "secret")
	require.Error(t, err)
	awaitProblem(t, client, "not coordinators.test")
}
