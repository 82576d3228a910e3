package serve

import (
	"crypto/tls"

	"github.com/hashicorp/go-hclog"

	"nereus/coordinator/internal/config"
	"nereus/coordinator/internal/pemfiles"
)

type keyPair = pemfiles.Followed[*tls.Certificate]

func followKeyPair(settings config.Endpoint, log hclog.Logger) (*keyPair, error) {
	return pemfiles.Follow([]string{settings.CertFile, settings.KeyFile}, func(files pemfiles.Contents) (*tls.Certificate, error) {
		certificate, err := tls.X509KeyPair(files[settings.CertFile], files[settings.KeyFile])
		return &certificate, err
	}, log)
}

func (e endpoint) tlsConfig() *tls.Config {
	return &tls.Config{
		MinVersion:     tls.VersionTLS12,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return e.keyPair.Current(), nil },
	}
}

func (e endpoint) expiries() pemfiles.Expiries {
	if e.keyPair == nil {
		return nil
	}
	return e.keyPair.Expiries()
}
