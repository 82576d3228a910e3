package uplink

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"time"

	"nereus/shared/link"
)

const dialTimeout = 5 * time.Second

// connect reads the secret and the authority anew each time, so that either can be changed under a running driver.
func (c *Client) connect(ctx context.Context, e *endpoint) (*link.Session, link.Welcome, error) {
	secret, err := c.settings.LoadSecret()
	if err != nil {
		return nil, link.Welcome{}, err
	}
	conn, err := c.dial(ctx, e)
	if err != nil {
		return nil, link.Welcome{}, err
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	return link.Connect(conn, secret, c.self)
}

// dial uses TLS unless the coordinator is on loopback and no authority is named.
func (c *Client) dial(ctx context.Context, e *endpoint) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", e.address)
	if err != nil {
		return nil, err
	}
	if peer, ok := conn.RemoteAddr().(*net.TCPAddr); ok && peer.IP.IsLoopback() && c.settings.CAFile == "" {
		return conn, nil
	}
	secured, err := c.secure(ctx, conn, e.host)
	if err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("TLS, which the link needs beyond loopback or with ca_file: %w", err)
	}
	return secured, nil
}

// secure checks the certificate against the host as it is configured, not the address that it was resolved to.
func (c *Client) secure(ctx context.Context, conn net.Conn, host string) (net.Conn, error) {
	settings := &tls.Config{ServerName: host, MinVersion: tls.VersionTLS12}
	if path := c.settings.CAFile; path != "" {
		authority, err := os.ReadFile(path)
		if err != nil {
			return nil, fmt.Errorf("coordinator.ca_file: %w", err)
		}
		if settings.RootCAs = x509.NewCertPool(); !settings.RootCAs.AppendCertsFromPEM(authority) {
			return nil, fmt.Errorf("coordinator.ca_file: %s holds no certificate in PEM form", path)
		}
	}
	secured := tls.Client(conn, settings)
	return secured, secured.HandshakeContext(ctx)
}

// withoutLocalAddress returns the error's text. The local port differs with each attempt, which would make the same
// failure look new and be logged again.
func withoutLocalAddress(err error) string {
	if network, ok := errors.AsType[*net.OpError](err); ok && network.Source != nil {
		return strings.ReplaceAll(err.Error(), network.Source.String()+"->", "")
	}
	return err.Error()
}
