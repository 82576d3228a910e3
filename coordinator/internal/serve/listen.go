package serve

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"syscall"

	"github.com/hashicorp/go-hclog"

	"nereus/coordinator/internal/config"
	"nereus/coordinator/internal/handover"
)

// endpoint is the sockets of the API or of the link.
type endpoint struct {
	gates   []*gate
	keyPair *keyPair // nil without TLS
}

// listen takes the sockets that were passed, and opens those that are missing.
func listen(ctx context.Context, c config.Config, passed []handover.Socket, log hclog.Logger) (api, link endpoint, err error) {
	if c.RequireActivation && !slices.ContainsFunc(passed, func(s handover.Socket) bool { return !s.Link && s.Setting == "" }) {
		return api, link, errors.New("server.systemdsocketactivation is set, but systemd passed no socket")
	}
	if api, err = open(ctx, c.API, false, passed, log); err != nil {
		return api, link, fmt.Errorf("listen for the API: %w", err)
	}
	if link, err = open(ctx, c.Link, true, passed, log); err != nil {
		return api, link, fmt.Errorf("listen for the link: %w", err)
	}
	if len(link.gates) > 1 {
		return api, link, fmt.Errorf("systemd passed %d sockets named \"link\", and the link takes one", len(link.gates))
	}
	// The sockets are judged and not the settings, since a host name or systemd may stand for any address.
	if address, ok := api.exposed(); ok && len(c.AllTokens()) == 0 && !c.AllowUnauthenticated {
		return api, link, fmt.Errorf("the API would let anyone who reaches %s run code: set NEREUS_TOKEN, or --allow-unauthenticated", address)
	}
	if address, ok := link.exposed(); ok && !c.Link.TLS() {
		return api, link, fmt.Errorf("the link on %s is beyond loopback and needs TLS: set NEREUS_LINK_TLS_CERT and NEREUS_LINK_TLS_KEY", address)
	}
	return api, link, nil
}

func open(ctx context.Context, settings config.Endpoint, link bool, passed []handover.Socket, log hclog.Logger) (e endpoint, err error) {
	moved := false
	for _, socket := range passed {
		switch {
		case socket.Link != link:
		case socket.Setting == "" || socket.Setting == settings.Listen:
			e.gates = append(e.gates, newGate(socket))
		default:
			moved = true
			_ = socket.Close()
		}
	}
	if len(e.gates) == 0 {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", settings.Listen)
		if moved && errors.Is(err, syscall.EADDRINUSE) {
			return e, fmt.Errorf("%w; another address with the same port needs a restart", err)
		} else if err != nil {
			return e, err
		}
		e.gates = []*gate{newGate(handover.Socket{Listener: listener, Link: link, Setting: settings.Listen})}
	}
	if !settings.TLS() {
		return e, nil
	}
	if e.keyPair, err = followKeyPair(settings, log); err != nil {
		return e, fmt.Errorf("load the certificate: %w", err)
	}
	return e, nil
}

func (e endpoint) exposed() (net.Addr, bool) {
	for _, gate := range e.gates {
		if address, ok := gate.Addr().(*net.TCPAddr); ok && !address.IP.IsLoopback() {
			return address, true
		}
	}
	return nil, false
}

func (e endpoint) address() string { return e.gates[0].Addr().String() }

func (e endpoint) listeners() (listeners []net.Listener) {
	for _, gate := range e.gates {
		if e.keyPair == nil {
			listeners = append(listeners, gate)
		} else {
			listeners = append(listeners, tls.NewListener(gate, e.tlsConfig()))
		}
	}
	return listeners
}

func (e endpoint) sockets() (sockets []handover.Socket) {
	for _, gate := range e.gates {
		sockets = append(sockets, gate.Socket)
	}
	return sockets
}

func (e endpoint) setOpen(open bool) {
	for _, gate := range e.gates {
		gate.setOpen(open)
	}
}

func (e endpoint) release() {
	for _, gate := range e.gates {
		gate.release()
	}
}
