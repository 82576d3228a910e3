package serve

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"

	"github.com/hashicorp/go-hclog"

	"nereus/coordinator/internal/config"
)

// linkSocketName is the FileDescriptorName of the link's socket unit. Every other socket from systemd is the API's.
const linkSocketName = "link"

// listeners are the sockets of the API and of the link.
type listeners struct {
	api, link []net.Listener
}

// listen takes the sockets that systemd passed, by name, and opens those that are missing.
func listen(ctx context.Context, c config.Config, passed map[string][]net.Listener, log hclog.Logger) (l listeners, err error) {
	for name, sockets := range passed {
		if name == linkSocketName {
			l.link = append(l.link, sockets...)
		} else {
			l.api = append(l.api, sockets...)
		}
	}
	defer func() {
		if err != nil {
			l.close()
		}
	}()
	if c.RequireActivation && len(l.api) == 0 {
		return l, errors.New("server.systemdsocketactivation is set, but systemd passed no socket")
	}
	if len(l.link) > 1 {
		return l, fmt.Errorf("systemd passed %d sockets named %q, and the link takes one", len(l.link), linkSocketName)
	}
	if l.api, err = open(ctx, c.API, l.api, log); err != nil {
		return l, fmt.Errorf("listen for the API: %w", err)
	}
	if l.link, err = open(ctx, c.Link, l.link, log); err != nil {
		return l, fmt.Errorf("listen for the link: %w", err)
	}
	return l, l.checkExposure(c)
}

func open(ctx context.Context, endpoint config.Endpoint, sockets []net.Listener, log hclog.Logger) ([]net.Listener, error) {
	if len(sockets) == 0 {
		socket, err := new(net.ListenConfig).Listen(ctx, "tcp", endpoint.Listen)
		if err != nil {
			return nil, err
		}
		sockets = []net.Listener{socket}
	}
	if !endpoint.TLS() {
		return sockets, nil
	}
	pair, err := loadKeyPair(endpoint.CertFile, endpoint.KeyFile, log)
	if err != nil {
		return sockets, err
	}
	for i, socket := range sockets {
		sockets[i] = tls.NewListener(socket, &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: pair.current})
	}
	return sockets, nil
}

// checkExposure judges the sockets and not the settings, since a host name or systemd may stand for any address.
func (l listeners) checkExposure(c config.Config) error {
	if address, ok := exposed(l.api); ok && c.API.Secret == "" && !c.AllowUnauthenticated {
		return fmt.Errorf("the API would let anyone who reaches %s run code: set NEREUS_TOKEN, or --allow-unauthenticated", address)
	}
	if address, ok := exposed(l.link); ok && !c.Link.TLS() {
		return fmt.Errorf("the link on %s is beyond loopback and needs TLS: set NEREUS_LINK_TLS_CERT and NEREUS_LINK_TLS_KEY", address)
	}
	return nil
}

func exposed(sockets []net.Listener) (net.Addr, bool) {
	for _, socket := range sockets {
		if address, ok := socket.Addr().(*net.TCPAddr); ok && !address.IP.IsLoopback() {
			return address, true
		}
	}
	return nil, false
}

func (l listeners) close() {
	for _, socket := range append(l.api, l.link...) {
		_ = socket.Close()
	}
}
