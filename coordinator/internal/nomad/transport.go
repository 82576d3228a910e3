package nomad

import (
	"crypto/tls"
	"net"
	"net/http"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/nomad/api"

	"nereus/coordinator/internal/pemfiles"
)

// rereadAfter spares a burst of requests the reading of three files for each.
const rereadAfter = time.Second

// renewingTransport sends each request with the certificates that are in their files then. Connections with earlier ones
// close when they have been idle for long enough.
type renewingTransport struct {
	*pemfiles.Followed[*http.Transport]
}

func newTransport(settings api.TLSConfig, log hclog.Logger) (renewingTransport, error) {
	followed, err := pemfiles.Follow([]string{settings.CACert, settings.ClientCert, settings.ClientKey}, func(files pemfiles.Contents) (*http.Transport, error) {
		transport := &http.Transport{
			Proxy:               http.ProxyFromEnvironment,
			DialContext:         (&net.Dialer{Timeout: dialTimeout}).DialContext,
			TLSClientConfig:     &tls.Config{MinVersion: tls.VersionTLS12},
			TLSHandshakeTimeout: 2 * dialTimeout,
			MaxConnsPerHost:     maxConnections,
			MaxIdleConnsPerHost: maxConnections,
			IdleConnTimeout:     90 * time.Second,
		}
		return transport, api.ConfigureTLS(&http.Client{Transport: transport}, &api.TLSConfig{
			CACertPEM: files[settings.CACert], ClientCertPEM: files[settings.ClientCert], ClientKeyPEM: files[settings.ClientKey],
			CAPath: settings.CAPath, TLSServerName: settings.TLSServerName, Insecure: settings.Insecure,
		})
	}, log)
	return renewingTransport{followed}, err
}

func (t renewingTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	return t.Recent(rereadAfter).RoundTrip(r)
}

// Expiries are those of the client's certificate and of Nomad's authority.
func (c *Client) Expiries() pemfiles.Expiries {
	if c.transport.Followed == nil {
		return nil
	}
	return c.transport.Expiries()
}
