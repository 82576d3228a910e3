package store

import (
	"crypto/rand"
	"io"
	"net"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/e2e/seaweed"
	"nereus/shared/link"
)

// service is a real S3 service, whose keys are in the environment.
type service struct{ *seaweed.Service }

func startService(t *testing.T) service {
	const root = "../../.."
	output, err := exec.Command("make", "--silent", "-C", root, "seaweedfs").CombinedOutput()
	require.NoError(t, err, "%s", output)
	s := service{seaweed.Start(t, root)}
	for _, variable := range s.Env {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
	return s
}

func (s service) empty(t *testing.T) Options {
	return Options{Dir: t.TempDir(), S3: s.URL() + "/" + rand.Text()}
}

// cutAfter returns options that lead through a relay, which breaks each connection after so many bytes in either direction.
func (s service) cutAfter(t *testing.T, bytes int64, options Options) Options {
	relay, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = relay.Close() })
	go func() {
		for near, err := relay.Accept(); err == nil; near, err = relay.Accept() {
			far, err := net.Dial("tcp", s.Address)
			if !assert.NoError(t, err) {
				return
			}
			for _, way := range [][2]net.Conn{{near, far}, {far, near}} {
				go func() {
					_, _ = io.CopyN(way[0], way[1], bytes)
					_, _ = near.Close(), far.Close()
				}()
			}
		}
	}()
	options.S3 = strings.Replace(options.S3, s.Address, relay.Addr().String(), 1)
	return options
}

// requireUnavailable checks that no operation takes an outage for a missing blob, or for success.
func (s tested) requireUnavailable(stored link.Digest) {
	s.t.Helper()
	_, readErr := s.read(stored)
	for _, err := range []error{readErr, s.Require(s.t.Context(), []link.Digest{stored}), s.tryPut(7), s.Delete(s.t.Context(), stored)} {
		require.ErrorIs(s.t, err, ErrUnavailable)
	}
	require.Error(s.t, s.sweep(s.t.Context(), time.Now()))
}

func TestSeaweedFS(t *testing.T) {
	const size = 2 << 20
	service := startService(t)
	testBackend(t, service.empty)

	t.Run("a transfer that breaks off leaves nothing, and removes nothing", func(t *testing.T) {
		options := service.empty(t)
		s, cut := open(t, options), open(t, service.cutAfter(t, size/2, options))
		require.ErrorIs(t, cut.tryPut(size), ErrUnavailable)
		_, digest := blob(size)
		s.requireMissing(digest)
		_, err := cut.read(s.put(size))
		require.ErrorIs(t, err, ErrUnavailable)
		s.requireWhole(size)
	})
	t.Run("wrong keys are no missing blobs", func(t *testing.T) {
		options := service.empty(t)
		stored := open(t, options).put(1)
		t.Setenv("AWS_SECRET_ACCESS_KEY", "wrong")
		open(t, options).requireUnavailable(stored)
	})
	t.Run("a service that hangs is given up", func(t *testing.T) {
		options := service.empty(t)
		s, impatient := open(t, options), open(t, options)
		stored := s.put(size)
		var err error
		impatient.backend, err = newBucket(options.S3, 100*time.Millisecond)
		require.NoError(t, err)
		require.NoError(t, service.Process.Signal(syscall.SIGSTOP))
		defer func() { require.NoError(t, service.Process.Signal(syscall.SIGCONT)) }()
		var stopped syscall.WaitStatus
		_, err = syscall.Wait4(service.Process.Pid, &stopped, syscall.WUNTRACED, nil)
		require.NoError(t, err)
		impatient.requireUnavailable(stored)
	})
	t.Run("a service that is killed comes back with all", func(t *testing.T) {
		s := open(t, service.empty(t))
		stored := s.put(size)
		service.Kill()
		s.requireUnavailable(stored)
		service.Restart()
		seaweed.Eventually(t, func() error { _, err := s.read(stored); return err })
		s.requireWhole(size)
	})
}

func TestBadAddressesOfABucket(t *testing.T) {
	for _, address := range []string{"bucket", "s3://bucket/prefix", "http://127.0.0.1", "http://key:secret@127.0.0.1/bucket"} {
		_, err := New(Options{S3: address})
		require.ErrorContains(t, err, "store_s3: want", address)
		require.NotContains(t, err.Error(), "secret")
	}
}
