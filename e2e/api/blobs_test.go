package api_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
)

// putNoise stores a blob. Each test uses sizes of its own, and so has its blobs to itself.
func (u user) putNoise(size int64) (digest string) {
	u.t.Helper()
	digest = "sha256:" + sum(u.t, noise(size))
	require.NoError(u.t, u.PutBlob(u.ctx, digest, noise(size)))
	return digest
}

// cached is where the node keeps a blob.
func (u user) cached(digest string) string {
	return filepath.Join(u.cluster.Nodes[0].DriverDir, "blobs", "v1", strings.TrimPrefix(digest, "sha256:"))
}

func TestBlobRoutes(t *testing.T) {
	u := connect(t)
	const content = "the routes' own"
	path := "/blobs/" + client.Digest([]byte(content))
	for _, step := range []struct {
		method, path, body string
		status             int
		answer             string
	}{
		{"HEAD", path, "", 404, ""},
		{"GET", path, "", 404, "the store lacks sha256:"},
		{"PUT", path, "another", 400, "does not have the digest"},
		{"DELETE", path, "", 404, "the store lacks"},
		{"PUT", "/blobs/sha256:12", content, 400, "digest: want sha256:"},
		{"GET", "/blobs/md5:12", "", 400, "digest: want sha256:"},
		{"PUT", path, content, 201, ""},
		{"PUT", path, content, 204, ""},
		{"GET", path, "", 200, content},
		{"HEAD", path, "", 200, ""},
		{"DELETE", path, "", 204, ""},
		{"HEAD", path, "", 404, ""},
	} {
		got := u.call(step.method, step.path, step.body, "Content-Type", "application/octet-stream")
		require.Equal(t, step.status, got.status, "%s %s: %s", step.method, step.path, got.body)
		require.Contains(t, got.body, step.answer)
	}

	const size = 3<<20 + 1
	digest := u.putNoise(size)
	stored, err := u.BlobSize(u.ctx, digest)
	require.NoError(t, err)
	require.EqualValues(t, size, stored)
	stream, err := u.Blob(u.ctx, digest)
	require.NoError(t, err)
	defer stream.Close()
	require.Equal(t, digest, "sha256:"+sum(t, stream))
}

func TestFilesNameBlobs(t *testing.T) {
	r := connect(t).runner()
	r.test("a copy of a blob is an ordinary file", func(t *testing.T, r runner) {
		const size = 1<<20 + 2
		large := r.putNoise(size)
		empty, err := r.StoreBlob(r.ctx, nil)
		require.NoError(t, err)
		r.copy(client.File{Path: "a", Blob: large, Owner: client.OwnerUser, Mode: "0600"}, file("between", "text"), client.File{Path: "empty", Blob: empty})
		require.Equal(t, fmt.Sprintf("user 600 %d\nroot 744 4\nroot 744 0\n", size), r.shell("stat -c '%U %a %s' a between empty; echo changed >a"))
		r.copy(client.File{Path: "b", Blob: large})
		require.Equal(t, large, client.Digest([]byte(r.read("b"))))
	})
	r.test("missing blobs are all listed, also one that the node has, and nothing is done", func(t *testing.T, r runner) {
		present, deleted, unknown := r.putNoise(3), r.putNoise(4), client.Digest([]byte("never put"))
		r.copy(client.File{Path: "kept", Blob: deleted})
		require.NoError(t, r.DeleteBlob(r.ctx, deleted))
		files := []client.File{{Path: "a", Blob: present}, {Path: "b", Blob: deleted}, {Path: "c", Blob: unknown}, {Path: "d", Blob: unknown}}
		_, runErr := r.Run(r.ctx, client.RunRequest{EnvironmentID: unusedEnvironment(), Files: files, Steps: []client.Step{{}}})
		for _, err := range []error{runErr, r.UpdateFiles(r.ctx, r.id, client.FileUpdate{Delete: []string{"kept"}, Copy: files})} {
			requireRefusal(t, err, http.StatusFailedDependency, unknown)
			require.ElementsMatch(t, []string{deleted, unknown}, client.MissingBlobs(err))
		}
		require.Len(t, r.read("kept"), 4)
	})
}

func TestAStepMountsABlobAndCannotChangeIt(t *testing.T) {
	u := connect(t)
	const size = 5<<20 + 7
	digest := u.putNoise(size)
	in := []client.File{{Path: "in", Blob: digest}}
	step := func(isolation client.Isolation, files []client.File, privileged bool, command string) client.Step {
		return client.Step{Isolation: isolation, Files: files, Program: client.Program{Command: command, Privileged: privileged}}
	}
	const attack = `exec 3<in; for f in in /proc/self/fd/3; do echo x >>$f; chmod 777 $f; chown user $f; touch $f; ln -L $f twin; done; rm -f in; `
	whole := strings.TrimPrefix(digest, "sha256:") + "  -\n"
	cases := []struct {
		step client.Step
		want string
	}{
		{step("", nil, false, "mkdir real; ln -s real dir; ln -s /etc/passwd in"), ""},
		{step(client.Fork, in, false, "grep -c ' /workspace/in ro,' /proc/self/mountinfo; stat -c '%U %a' in; sha256sum <in"), "1\nroot 744\n" + whole},
		{step(client.Fresh, in, true, attack+"ls; stat -c '%U %a' in; sha256sum <in"), "in\nroot 744\n" + whole},
		{step(client.Fork, []client.File{{Path: "dir/a", Blob: digest}, {Path: "/new/b", Blob: digest}}, false, "sha256sum <real/a; sha256sum </new/b"), whole + whole},
		{step(client.Fresh, []client.File{in[0], file("./in", "later")}, false, "cat in"), "later"},
		{step(client.Fresh, []client.File{{Path: "in", Blob: digest, Owner: client.OwnerUser}}, false, "sha256sum <in && echo x >>in"), whole},
		{client.Step{Isolation: client.Fresh, Files: in, StdinFile: "in", Program: client.Program{Args: []string{"sha256sum"}}}, whole},
		{step("", nil, false, "readlink in; ls real"), "/etc/passwd\n"},
	}
	request := client.RunRequest{EnvironmentID: u.common()}
	for _, tc := range cases {
		request.Steps = append(request.Steps, tc.step)
	}
	result, err := u.Run(u.ctx, request)
	require.NoError(t, err)
	for i, got := range result.Steps {
		require.Equal(t, "exited 0 "+cases[i].want, fmt.Sprint(got.Verdict, " ", got.Stdout), "step %d: %s", i, got.Stderr)
	}
	cached, err := os.ReadFile(u.cached(digest))
	require.NoError(t, err)
	require.Equal(t, digest, client.Digest(cached))
}

func TestABlobCountsTowardTheDiskLimit(t *testing.T) {
	u := connect(t)
	small := spec(cluster.ImageBusybox, 0)
	small.DiskLimit = new(2)
	r := u.claim(client.ClaimRequest{EnvironmentID: u.environment(small)})
	err := r.UpdateFiles(r.ctx, r.id, client.FileUpdate{Copy: []client.File{{Path: "large", Blob: r.putNoise(2<<20 + 5)}}})
	requireRefusal(t, err, http.StatusRequestEntityTooLarge, "disk limit of 2 MB")
}

func TestABlobReachesANodeOnce(t *testing.T) {
	u := connect(t)
	digest := u.putNoise(5<<20 + 6)
	watch, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	require.NoError(t, err)
	defer unix.Close(watch)
	require.NoError(t, os.MkdirAll(filepath.Dir(u.cached(digest)), 0o700))
	// Like events in a row would be merged, so the creations are kept apart by others.
	_, err = unix.InotifyAddWatch(watch, filepath.Dir(u.cached(digest)), unix.IN_CREATE|unix.IN_CLOSE_WRITE)
	require.NoError(t, err)

	var copies errgroup.Group
	runners := []runner{u.runner(), u.runner(), u.runner()}
	for _, r := range runners {
		copies.Go(func() error {
			return r.UpdateFiles(r.ctx, r.id, client.FileUpdate{Copy: []client.File{{Path: "in", Blob: digest}}})
		})
	}
	require.NoError(t, copies.Wait())
	result, err := u.Run(u.ctx, client.RunRequest{
		EnvironmentID: u.common(), Files: []client.File{{Path: "in", Blob: digest}}, Steps: []client.Step{{Program: client.Program{Command: "sha256sum in"}}},
	})
	require.NoError(t, err)
	require.Equal(t, digest+"  in\n", "sha256:"+result.Steps[0].Stdout)
	for _, r := range runners {
		require.Equal(t, result.Steps[0].Stdout, r.shell("sha256sum in"))
	}

	events := make([]byte, 1<<20)
	n, err := unix.Read(watch, events)
	require.NoError(t, err)
	require.Equal(t, 2, strings.Count(string(events[:n]), filepath.Base(u.cached(digest))), "it is made once and written once")
}
