package handover

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"time"
)

const acceptPause = 100 * time.Millisecond

// Request asks for a handover. It is a SIGHUP, or a connection that waits for the outcome, which a signal cannot bring.
type Request struct{ conn net.Conn }

// Answer tells whoever has asked how the handover has ended.
func (r Request) Answer(err error) {
	if r.conn == nil {
		return
	}
	defer r.conn.Close()
	var answer report
	if err != nil {
		answer.Problem = err.Error()
	}
	_ = json.NewEncoder(r.conn).Encode(answer)
}

// Next waits for a request. The signals that come during a handover count as one.
func (p *Process) Next(ctx context.Context) (request Request, ok bool) {
	select {
	case <-p.hangups:
	case request = <-p.requests:
	case <-ctx.Done():
		return request, false
	}
	return request, true
}

// addressOf is in the abstract namespace, so that it needs no folder and goes with its process.
func addressOf(pid int) *net.UnixAddr {
	return &net.UnixAddr{Net: "unix", Name: fmt.Sprintf("@nereus/reload/%d", pid)}
}

// AcceptRequests lets Reload reach this process for as long as it lives. It admits those who could also send it a signal.
func (p *Process) AcceptRequests() error {
	listener, err := net.ListenUnix("unix", addressOf(os.Getpid()))
	if err != nil {
		return err
	}
	go p.passRequests(listener.AcceptUnix)
	return nil
}

// passRequests outlasts a lack of descriptors, which is a likely reason for a reload.
func (p *Process) passRequests(accept func() (*net.UnixConn, error)) {
	for {
		conn, err := accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			<-time.After(acceptPause)
			continue
		}
		if _, uid, err := peerOf(conn); err == nil && (uid == 0 || uid == os.Geteuid()) {
			p.requests <- Request{conn}
		} else {
			Request{conn}.Answer(errors.New("only root and the coordinator's own user may reload it"))
		}
	}
}

// Reload asks a coordinator under systemd for a handover, and waits for the outcome. It sends no signal, since SIGHUP
// ends a version that knows no handover.
func Reload(ctx context.Context, pid int) error {
	unable := fmt.Errorf("process %d is no coordinator under systemd, or too old to hand over: restart it instead", pid)
	conn, err := net.DialUnix("unix", nil, addressOf(pid))
	if err != nil {
		return unable
	}
	defer conn.Close()
	if listening, _, err := peerOf(conn); err != nil || listening != pid {
		return unable
	}
	var answer report
	if err := (channel{conn, json.NewDecoder(conn)}).receive(ctx, &answer); err != nil {
		return fmt.Errorf("process %d gave no answer: %w", pid, err)
	}
	if answer.Problem != "" {
		return fmt.Errorf("not reloaded: %s", answer.Problem)
	}
	return nil
}
