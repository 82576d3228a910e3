package serve

import (
	"crypto/tls"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
)

// keyPair follows a certificate's files, so that a renewal needs no restart, which would end attached programs.
type keyPair struct {
	certFile, keyFile string
	log               hclog.Logger

	mu          sync.Mutex
	modified    [2]time.Time // of both files, when they were last read
	certificate *tls.Certificate
}

func loadKeyPair(certFile, keyFile string, log hclog.Logger) (*keyPair, error) {
	pair := &keyPair{certFile: certFile, keyFile: keyFile, log: log}
	return pair, pair.refresh()
}

func (p *keyPair) current(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.refresh(); err != nil {
		p.log.Warn("keeping the previous certificate", "error", err)
	}
	return p.certificate, nil
}

func (p *keyPair) refresh() error {
	modified := [2]time.Time{modificationTime(p.certFile), modificationTime(p.keyFile)}
	if p.certificate != nil && modified == p.modified {
		return nil
	}
	p.modified = modified
	certificate, err := tls.LoadX509KeyPair(p.certFile, p.keyFile)
	if err != nil {
		return fmt.Errorf("load certificate %s with key %s: %w", p.certFile, p.keyFile, err)
	}
	p.certificate = &certificate
	return nil
}

func modificationTime(path string) time.Time {
	info, err := os.Stat(path)
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}
