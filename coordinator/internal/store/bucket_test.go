package store

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/shared/link"
)

const seaweedVersion = "4.18"

// seaweed is a real S3 service on loopback.
type seaweed struct {
	t       *testing.T
	args    []string
	dir     string
	address string
	process *exec.Cmd
}

func startSeaweed(t *testing.T) *seaweed {
	cache, err := os.UserCacheDir()
	require.NoError(t, err)
	installed := filepath.Join(cache, "nereus", "seaweedfs-"+seaweedVersion)
	output, err := exec.Command("../../../e2e/scripts/tool", "seaweedfs", seaweedVersion, installed).CombinedOutput()
	require.NoError(t, err, "%s", output)

	t.Setenv("AWS_ACCESS_KEY_ID", "tester") // the service takes them too
	t.Setenv("AWS_SECRET_ACCESS_KEY", rand.Text())
	t.Setenv("AWS_SESSION_TOKEN", "")
	t.Setenv("AWS_REGION", "us-east-1")
	s := &seaweed{t: t, dir: t.TempDir(), args: []string{
		filepath.Join(installed, "bin", "weed"), "-logtostderr", "server", "-s3", "-dir=.", "-ip=127.0.0.1", "-master.telemetry=false",
		"-s3.port.iceberg=0", "-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock", "-master.volumeSizeLimitMB=64",
		"-volume.max=20", "-volume.minFreeSpace=0", "-master.raftHashicorp", "-master.electionTimeout=500ms",
	}}
	var reserved []net.Listener
	for _, part := range []string{"master", "volume", "filer", "s3"} {
		plain, grpc := listen(t), listen(t)
		s.args = append(s.args, fmt.Sprintf("-%s.port=%d", part, portOf(plain)), fmt.Sprintf("-%s.port.grpc=%d", part, portOf(grpc)))
		t.Cleanup(func() { // a killed service leaves this behind
			_ = os.Remove(fmt.Sprintf("/tmp/seaweedfs-%s-grpc-%d.sock", part, portOf(grpc)))
		})
		reserved, s.address = append(reserved, plain, grpc), plain.Addr().String()
	}
	for _, listener := range reserved {
		require.NoError(t, listener.Close())
	}
	t.Cleanup(func() {
		if s.kill(); t.Failed() {
			log, _ := os.ReadFile(filepath.Join(s.dir, "log"))
			t.Logf("the end of SeaweedFS's log:\n%s", log[max(len(log)-4000, 0):])
		}
	})
	s.start()
	// Soon after its start the service pauses the making of volumes, and fails writes that wait for one.
	eventually(t, func() error {
		answer, err := http.Get("http://" + reserved[0].Addr().String() + "/vol/grow?collection=tests&count=7")
		if err != nil {
			return err
		}
		defer answer.Body.Close()
		if answer.StatusCode != http.StatusOK {
			return errors.New(answer.Status)
		}
		return nil
	})
	probe := open(t, s.empty(t))
	eventually(t, func() error {
		_ = probe.backend.(*bucket).client.MakeBucket(t.Context(), "tests", minio.MakeBucketOptions{}) // an earlier try may have
		return probe.tryPut(1)
	})
	return s
}

func eventually(t *testing.T, try func() error) {
	require.EventuallyWithT(t, func(t *assert.CollectT) { require.NoError(t, try()) }, 3*time.Minute, 250*time.Millisecond)
}

func listen(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func portOf(listener net.Listener) int { return listener.Addr().(*net.TCPAddr).Port }

func (s *seaweed) start() {
	log, err := os.Create(filepath.Join(s.dir, "log"))
	require.NoError(s.t, err)
	defer log.Close()
	s.process = exec.Command(s.args[0], s.args[1:]...)
	s.process.Dir, s.process.Stderr = s.dir, log
	require.NoError(s.t, s.process.Start())
}

func (s *seaweed) kill() {
	_ = s.process.Process.Kill()
	_ = s.process.Wait()
}

func (s *seaweed) empty(t *testing.T) Options {
	return Options{Dir: t.TempDir(), S3: "http://" + s.address + "/tests/" + rand.Text()}
}

// cutAfter returns options that lead through a relay, which breaks each connection after so many bytes in either direction.
func (s *seaweed) cutAfter(t *testing.T, bytes int64, options Options) Options {
	relay := listen(t)
	go func() {
		for near, err := relay.Accept(); err == nil; near, err = relay.Accept() {
			far, err := net.Dial("tcp", s.address)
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
	options.S3 = strings.Replace(options.S3, s.address, relay.Addr().String(), 1)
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
	service := startSeaweed(t)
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
		require.NoError(t, service.process.Process.Signal(syscall.SIGSTOP))
		defer func() { require.NoError(t, service.process.Process.Signal(syscall.SIGCONT)) }()
		var stopped syscall.WaitStatus
		_, err = syscall.Wait4(service.process.Process.Pid, &stopped, syscall.WUNTRACED, nil)
		require.NoError(t, err)
		impatient.requireUnavailable(stored)
	})
	t.Run("a service that is killed comes back with all", func(t *testing.T) {
		s := open(t, service.empty(t))
		stored := s.put(size)
		service.kill()
		s.requireUnavailable(stored)
		service.start()
		eventually(t, func() error { _, err := s.read(stored); return err })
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
