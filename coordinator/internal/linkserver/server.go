// Package linkserver accepts the links of drivers, reads their reports and carries operations to them.
package linkserver

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/yamux"

	"nereus/shared/link"
	"nereus/shared/retry"
	"nereus/shared/wire"
)

const (
	// maxSnapshot is far more tasks and slots than a node can hold.
	maxSnapshot = 100_000
	acceptPause = 100 * time.Millisecond
)

// Server serves the links of all drivers. Its callbacks come in order for each link.
type Server struct {
	Secret  string
	Welcome link.Welcome
	Log     hclog.Logger

	Linked   func(l *Link, snapshot link.Snapshot)
	Reported func(l *Link, report link.Report)
	Unlinked func(l *Link)
	// Resume says which of a driver's endings the coordinator already has. It may be nil.
	Resume func(driverID string) *link.Resume

	handshakes  handshakes
	lastRefusal atomic.Pointer[Refusal]
}

// Refusal is a handshake that failed, as with a wrong secret or a certificate that the driver rejects.
type Refusal struct {
	At           time.Time
	From, Reason string
}

// LastRefusal returns the latest refusal, if there has been one.
func (s *Server) LastRefusal() (Refusal, bool) {
	if last := s.lastRefusal.Load(); last != nil {
		return *last, true
	}
	return Refusal{}, false
}

// Serve accepts links until the context ends, then closes the listener and every link.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	var links sync.WaitGroup
	defer links.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = listener.Close() })

	for {
		conn, err := listener.Accept()
		switch {
		case err == nil:
			place := s.handshakes.begin(conn)
			links.Go(func() { s.serve(ctx, conn, place) })
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, net.ErrClosed):
			return fmt.Errorf("accept links: %w", err)
		default:
			s.Log.Warn("cannot accept a link", "error", err)
			_ = retry.Wait(ctx, acceptPause) // the next Accept sees the end of the context
		}
	}
}

func (s *Server) welcome(driver link.Peer) link.Welcome {
	welcome := s.Welcome
	if s.Resume != nil {
		welcome.Resume = s.Resume(driver.DriverID)
	}
	return welcome
}

// namelessEnds are the errors of a peer that hung up, as a health check does, or that stayed silent or was pushed out.
var namelessEnds = []error{io.EOF, syscall.ECONNRESET, net.ErrClosed, yamux.ErrSessionShutdown}

// noteRefusal keeps only an error that names a cause, so that no other hides it from the operator.
func (s *Server) noteRefusal(from string, err error) {
	if slices.ContainsFunc(namelessEnds, func(end error) bool { return errors.Is(err, end) }) {
		s.Log.Debug("a connection ended during its handshake", "from", from, "error", err)
		return
	}
	reason := fmt.Sprintf("%.200s", err) // part of it may be a stranger's text
	s.lastRefusal.Store(&Refusal{At: time.Now(), From: from, Reason: reason})
	s.Log.Warn("refused a link", "from", from, "error", reason)
}

func (s *Server) serve(ctx context.Context, conn net.Conn, place *handshake) {
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	session, peer, err := link.AdmitDriver(conn, s.Secret, s.welcome)
	s.handshakes.end(place)
	if err != nil {
		s.noteRefusal(conn.RemoteAddr().String(), err)
		return
	}
	l := &Link{Peer: peer, session: session}
	defer l.Close()
	log := s.Log.With("driver_id", peer.DriverID, "from", conn.RemoteAddr().String())
	snapshot, err := l.readSnapshot()
	if err != nil && l.reports == 1 {
		log.Debug("a driver has dropped a link unused, as it does if it has one to this coordinator already", "error", err)
		return
	} else if err != nil {
		log.Warn("a link broke during its snapshot", "error", err)
		return
	}
	log = log.With("node", snapshot.Node.Hostname)
	log.Info("driver linked", "release", peer.Release, "tasks", len(snapshot.Tasks), "open_slots", len(snapshot.Slots))
	s.Linked(l, snapshot)
	defer s.Unlinked(l)
	for {
		report, err := l.nextReport()
		if err != nil {
			if ctx.Err() == nil {
				log.Warn("driver unlinked", "error", err)
			}
			return
		}
		if report.Echo != nil {
			l.takeEcho(*report.Echo)
		} else {
			s.Reported(l, report)
		}
	}
}

func (l *Link) readSnapshot() (snapshot link.Snapshot, err error) {
	for range maxSnapshot {
		switch report, err := l.nextReport(); {
		case err != nil:
			return snapshot, err
		case report.Synced:
			return snapshot, nil
		case report.Node != nil:
			snapshot.Node = *report.Node
		case report.Slot != nil:
			snapshot.Slots = append(snapshot.Slots, *report.Slot)
		case report.Task != nil:
			snapshot.Tasks = append(snapshot.Tasks, *report.Task)
		}
	}
	return snapshot, fmt.Errorf("%w: a snapshot of more than %d reports", wire.ErrProtocol, maxSnapshot)
}

// nextReport fails on a gap in the numbers. That ends the link, and the next one opens with a snapshot.
func (l *Link) nextReport() (link.Report, error) {
	report, err := wire.Expect[link.Report](l.session.Reports)
	if l.reports++; err == nil && report.Number != l.reports {
		err = fmt.Errorf("%w: got report %d, want %d", wire.ErrProtocol, report.Number, l.reports)
	}
	return report, err
}
