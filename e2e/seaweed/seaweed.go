// Package seaweed runs SeaweedFS on loopback, as a real S3 service for tests.
package seaweed

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const bucket, keyID, region = "tests", "tester", "us-east-1"

// Service has one bucket, and ends with its test.
type Service struct {
	Address string
	// Env has the AWS_* variables with which a client gets in.
	Env     []string
	Process *os.Process

	t    *testing.T
	args []string
	dir  string
}

// Start runs what `make seaweedfs` has put into the repository at root, and waits until that takes writes.
func Start(t *testing.T, root string) *Service {
	program, err := filepath.Abs(filepath.Join(root, ".cache", "weed"))
	require.NoError(t, err)
	secret := rand.Text()
	s := &Service{t: t, dir: t.TempDir(), args: []string{
		program, "-logtostderr", "server", "-s3", "-dir=.", "-ip=127.0.0.1", "-master.telemetry=false",
		"-s3.port.iceberg=0", "-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock", "-master.volumeSizeLimitMB=64",
		"-volume.max=20", "-volume.minFreeSpace=0", "-master.raftHashicorp", "-master.electionTimeout=500ms",
	}}
	s.Env = []string{"AWS_ACCESS_KEY_ID=" + keyID, "AWS_SECRET_ACCESS_KEY=" + secret, "AWS_SESSION_TOKEN=", "AWS_REGION=" + region}
	var reserved []net.Listener
	for _, part := range []string{"master", "volume", "filer", "s3"} {
		plain, grpc := listen(t), listen(t)
		s.args = append(s.args, fmt.Sprintf("-%s.port=%d", part, portOf(plain)), fmt.Sprintf("-%s.port.grpc=%d", part, portOf(grpc)))
		t.Cleanup(func() { // a killed service leaves this behind
			_ = os.Remove(fmt.Sprintf("/tmp/seaweedfs-%s-grpc-%d.sock", part, portOf(grpc)))
		})
		reserved, s.Address = append(reserved, plain, grpc), plain.Addr().String()
	}
	for _, listener := range reserved {
		require.NoError(t, listener.Close())
	}
	s.Restart()
	t.Cleanup(func() {
		if s.Kill(); t.Failed() {
			log, _ := os.ReadFile(filepath.Join(s.dir, "log"))
			t.Logf("the end of SeaweedFS's log:\n%s", log[max(len(log)-4000, 0):])
		}
	})
	// Soon after its start the service pauses the making of volumes, and fails writes that wait for one.
	Eventually(t, func() error {
		answer, err := http.Get("http://" + reserved[0].Addr().String() + "/vol/grow?count=7&collection=" + bucket)
		if err != nil {
			return err
		}
		defer answer.Body.Close()
		if answer.StatusCode != http.StatusOK {
			return errors.New(answer.Status)
		}
		return nil
	})
	client, err := minio.New(s.Address, &minio.Options{Creds: credentials.NewStaticV4(keyID, secret, ""), Region: region, MaxRetries: 1})
	require.NoError(t, err)
	Eventually(t, func() error {
		_ = client.MakeBucket(t.Context(), bucket, minio.MakeBucketOptions{}) // an earlier try may have
		_, err := client.PutObject(t.Context(), bucket, "probe", strings.NewReader("x"), 1, minio.PutObjectOptions{})
		return err
	})
	return s
}

// URL is the bucket's, as the setting store_s3 takes it.
func (s *Service) URL() string { return "http://" + s.Address + "/" + bucket }

// Kill ends the service at once.
func (s *Service) Kill() {
	_ = s.Process.Kill()
	_, _ = s.Process.Wait()
}

// Restart undoes Kill, and does not wait for the service to answer.
func (s *Service) Restart() {
	log, err := os.Create(filepath.Join(s.dir, "log"))
	require.NoError(s.t, err)
	defer log.Close()
	command := exec.Command(s.args[0], s.args[1:]...)
	command.Dir, command.Stderr, command.Env = s.dir, log, append(os.Environ(), s.Env...)
	require.NoError(s.t, command.Start())
	s.Process = command.Process
}

// Eventually repeats a try for as long as the service may take to start on a busy machine.
func Eventually(t *testing.T, try func() error) {
	require.EventuallyWithT(t, func(t *assert.CollectT) { require.NoError(t, try()) }, 3*time.Minute, 250*time.Millisecond)
}

func listen(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	return listener
}

func portOf(listener net.Listener) int { return listener.Addr().(*net.TCPAddr).Port }
