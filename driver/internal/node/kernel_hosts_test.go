//go:build cgroup2

package node

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/driver/internal/config"
	"nereus/driver/internal/image"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

// Without the measurement that a drop in free space brings, a runner is measured only after 30 s. By then the writers here have ended.
func TestKernelWatchesLayersAndVolumesOnTheirOwnDisks(t *testing.T) {
	host := &machine{T: t}
	host.moveToOwnDisks("/var/lib/containerd", "/var/lib/docker", "/var/lib/docker/volumes")
	host.shell(`set -e; made=$(docker create busybox:local true)
		docker commit --change 'VOLUME /var/tmp' $made busybox:local; docker rm $made`)
	s := newOpenSlot(t, link.Docker, 20)
	for i, file := range []string{"/tmp/in-layer", "/var/tmp/in-volume"} {
		if i > 0 {
			s.release()
			s.refill()
		}
		s.shell("docker exec " + s.container(s.request) + " chmod 777 /var/tmp")
		writer := s.exec("dd if=/dev/zero of=" + file + " bs=1M count=40; sleep 20")
		require.Equal(t, verdict.Cancelled, writer.Reason, file)
		require.Contains(t, writer.Cause, "disk limit of 20 MB")
	}
}

// moveToOwnDisks lasts until the test's end, which also undoes all that was written there.
func (m *machine) moveToOwnDisks(dirs ...string) {
	whileStopped := func(dirs []string, script string) {
		m.shell(fmt.Sprintf(`set -e; systemctl stop docker.socket docker containerd
			for dir in %s; do %s; done; systemctl reset-failed; systemctl start docker; systemctl reset-failed`, strings.Join(dirs, " "), script))
	}
	whileStopped(dirs, `disk=$(mktemp -p `+m.TempDir()+` own-disk.XXXX); mkfs.ext4 -q -d $dir $disk 300M; mount -o loop $disk $dir`)
	m.Cleanup(func() {
		slices.Reverse(dirs)
		whileStopped(dirs, "umount $dir")
	})
}

// serveImage serves one image that is always the same, and returns its name. A registry that stalls sends only half of the layer.
func serveImage(t *testing.T, stalls bool) string {
	var layer bytes.Buffer
	archive := tar.NewWriter(&layer)
	require.NoError(t, archive.WriteHeader(&tar.Header{Name: "zeros", Mode: 0o644, Size: 4 << 20}))
	_, err := archive.Write(make([]byte, 4<<20))
	require.NoError(t, err)
	require.NoError(t, archive.Close())

	const manifestType = "application/vnd.oci.image.manifest.v1+json"
	digest := func(content string) string { return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(content))) }
	describe := func(kind, content string) string {
		return fmt.Sprintf(`{"mediaType": "application/vnd.oci.image.%s", "digest": %q, "size": %d}`, kind, digest(content), len(content))
	}
	settings := fmt.Sprintf(`{"architecture": "amd64", "os": "linux", "config": {"Env": ["A=b"], "WorkingDir": "/work"},
		"rootfs": {"type": "layers", "diff_ids": [%q]}}`, digest(layer.String()))
	manifest := fmt.Sprintf(`{"schemaVersion": 2, "mediaType": %q, "config": %s, "layers": [%s]}`,
		manifestType, describe("config.v1+json", settings), describe("layer.v1.tar", layer.String()))
	contents := map[string]string{"1": manifest, digest(manifest): manifest, digest(settings): settings, digest(layer.String()): layer.String()}

	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		content := contents[path.Base(request.URL.Path)]
		w.Header().Set("Content-Type", manifestType)
		w.Header().Set("Content-Length", fmt.Sprint(len(content)))
		w.Header().Set("Docker-Content-Digest", digest(content))
		if stalls && len(content) == layer.Len() && request.Method == http.MethodGet {
			_, _ = fmt.Fprint(w, content[:len(content)/2])
			<-request.Context().Done()
			return
		}
		_, _ = fmt.Fprint(w, content)
	}))
	t.Cleanup(func() { server.CloseClientConnections(); server.Close() })
	return server.Listener.Addr().String() + "/app:1"
}

func TestKernelGivesUpAPullThatStalls(t *testing.T) {
	m := newMachine(t, func(plugin *config.Plugin) {
		plugin.PullActivityTimeout, plugin.ImagePullTimeout = 20*time.Second, 2*time.Minute
	})
	var progress string
	_, err := m.node.docker.Preparer().Images.Ensure(t.Context(), image.Request{Name: serveImage(t, true)}, func(line string) { progress = line })
	require.ErrorContains(t, err, "no progress within the pull_activity_timeout of 20s")
	require.Contains(t, progress, "of 4.2 MB", "the layer had begun")
}

// A snapshot opens only on an image with the same digest, so each image store must give this one.
func TestKernelPullsAndRemovesAnImage(t *testing.T) {
	m := newMachine(t, func(plugin *config.Plugin) { plugin.GC.ImageDelay = 2 * time.Second })
	before := m.shell("docker images --all --quiet")
	found, err := m.node.docker.Preparer().Images.Ensure(t.Context(), image.Request{Name: serveImage(t, false)}, func(string) {})
	require.NoError(t, err)
	assert.Equal(t, "ddda7bf11512b6962b9b981fcd905cd8be955a14a7d6a50db72b10753b8b33fb", fmt.Sprintf("%x", found.Digest))
	m.eventually(func(t *assert.CollectT) {
		assert.Equal(t, before, m.shell("docker images --all --quiet || true")) // it may fail in the midst of the removal
	})
}

// A unit that conflicts with shutdown.target is stopped at once, with all that lies in it.
func TestKernelShutdownLeavesTasksToNomad(t *testing.T) {
	m := newMachine(t)
	task, _ := m.run(forever)
	pid := m.shell("docker inspect --format '{{.State.Pid}}' " + m.container(task))
	var units []string
	for name := range strings.SplitSeq(m.shell("tail -n 1 /proc/"+pid+"/cgroup"), "/") {
		if strings.HasSuffix(name, ".slice") || strings.HasSuffix(name, ".scope") {
			units = append(units, name)
			assert.NotContains(t, m.shell("systemctl show --property Conflicts "+name), "shutdown.target", name)
		}
	}
	assert.Equal(t, m.node.docker.UsesSlices(), len(units) == 3, units)
	require.NoError(t, m.Stop(t.Context(), task.ID, time.Minute, ""))
	require.Equal(t, "stopped", m.verdict(task))
}
