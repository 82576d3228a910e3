package pemfiles

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/require"
)

func endOf(year int) time.Time { return time.Date(year, 12, 31, 0, 0, 0, 0, time.UTC) }

func issue(t *testing.T, year int) (certificate, key []byte) {
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	template := &x509.Certificate{NotAfter: endOf(year)}
	certificate, err = x509.CreateCertificate(rand.Reader, template, template, public, private)
	require.NoError(t, err)
	key, err = x509.MarshalPKCS8PrivateKey(private)
	require.NoError(t, err)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})
}

// write gives every file the same date, as a tool does that keeps those of its source.
func write(t *testing.T, path string, content []byte) {
	require.NoError(t, os.WriteFile(path, content, 0o600))
	require.NoError(t, os.Chtimes(path, endOf(2000), endOf(2000)))
}

func TestARenewalCountsOnceItIsWhole(t *testing.T) {
	certFile, keyFile := filepath.Join(t.TempDir(), "cert.pem"), filepath.Join(t.TempDir(), "key.pem")
	certificate, key := issue(t, 2030)
	write(t, certFile, certificate)
	write(t, keyFile, key)
	var log strings.Builder
	pair, err := Follow([]string{certFile, keyFile}, func(c Contents) (tls.Certificate, error) {
		return tls.X509KeyPair(c[certFile], c[keyFile])
	}, hclog.New(&hclog.LoggerOptions{Output: &log}))
	require.NoError(t, err)
	holds := func(year, warnings int) {
		t.Helper()
		require.Equal(t, Expiries{certFile: endOf(year)}, pair.Expiries())
		require.Equal(t, endOf(year), pair.Current().Leaf.NotAfter)
		require.Equal(t, warnings, strings.Count(log.String(), "keeping the previous certificate"))
	}
	holds(2030, 0)

	certificate, key = issue(t, 2031)
	write(t, certFile, certificate)
	holds(2030, 1)
	require.NoError(t, os.Remove(keyFile))
	holds(2030, 2)
	write(t, keyFile, nil)
	holds(2030, 3)
	write(t, keyFile, key)
	holds(2031, 3)

	authority, _ := issue(t, 2029)
	write(t, certFile, slices.Concat(certificate, authority))
	require.Equal(t, Expiries{certFile: endOf(2029)}, pair.Expiries(), "a chain lasts as long as its first to expire")
}

func TestRecentReadsAgainOnlyAfterItsTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		file := filepath.Join(t.TempDir(), "ca.pem")
		write(t, file, []byte("old"))
		followed, err := Follow([]string{file}, func(c Contents) (string, error) { return string(c[file]), nil }, hclog.NewNullLogger())
		require.NoError(t, err)
		write(t, file, []byte("new"))
		for _, want := range []string{"old", "old", "new"} {
			require.Equal(t, want, followed.Recent(time.Second))
			<-time.After(time.Second / 2)
		}
	})
}
