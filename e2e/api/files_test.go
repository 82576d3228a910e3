package api_test

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"mime"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/shared/verdict"
)

func noise(size int64) io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), size) }

func sum(t *testing.T, content io.Reader) string {
	hash := sha256.New()
	_, err := io.Copy(hash, content)
	require.NoError(t, err)
	return fmt.Sprintf("%x", hash.Sum(nil))
}

func TestFiles(t *testing.T) {
	r := connect(t).runner()
	r.test("an empty directory lists as an empty array", func(t *testing.T, r runner) {
		require.JSONEq(t, `{"files": []}`, r.call("GET", r.path()+"/files", "").body)
	})
	r.test("copies belong to root, and listings omit dot files", func(t *testing.T, r runner) {
		before := time.Now().Add(-time.Second / 10) // the kernel dates files by a coarse clock
		r.copy(file("a", "abc"), file(".hidden", ""))
		entries, err := r.ListFiles(r.ctx, r.id, client.ListRequest{})
		require.NoError(t, err)
		copied := entries[0].ModificationTime
		require.WithinRange(t, time.Unix(copied, 0), before.Truncate(time.Second), time.Now())
		require.JSONEq(t, fmt.Sprintf(`{"files": [{"name": "./a", "entryType": "-", "size": 3, "modificationTime": %d,
			"permissions": "rwxr--r--", "owner": "root", "group": "root"}]}`, copied), r.call("GET", r.path()+"/files", "").body)
	})
	r.test("deletes come before copies", func(t *testing.T, r runner) {
		require.NoError(t, r.UpdateFiles(r.ctx, r.id, client.FileUpdate{
			Delete: []string{"./*", "missing"}, Copy: []client.File{{Path: "dir/"}, file("dir/b", "b")},
		}))
		require.Equal(t, []string{"./dir", "./dir/b"}, r.names(client.ListRequest{Recursive: true}))
		require.Equal(t, []string{"b"}, r.names(client.ListRequest{Path: "dir"}))
		require.Empty(t, r.read(".hidden"))
	})
	r.test("a failing copy is a 500 that names it, and the next is made", func(t *testing.T, r runner) {
		err := r.UpdateFiles(r.ctx, r.id, client.FileUpdate{Copy: []client.File{file("/proc/closed", "x"), file("second", "made")}})
		requireRefusal(t, err, http.StatusInternalServerError, "/proc/closed")
		require.Equal(t, "made", r.read("second"))
	})
	r.test("odd names stay as they are", func(t *testing.T, r runner) {
		for _, name := range []string{"line\r\nX-Injected: 1", " leading", "colon:", `$(touch x) 'a' "b" *`, "größe"} {
			r.copy(file("odd/"+name, name))
			require.Contains(t, r.names(client.ListRequest{Path: "odd"}), name)
			got := r.call("GET", r.path()+"/files/raw?path="+url.QueryEscape("odd/"+name), "")
			require.Equal(t, name, got.body)
			_, parameters, err := mime.ParseMediaType(got.header.Get("Content-Disposition"))
			require.NoError(t, err)
			require.Equal(t, name, parameters["filename"])
		}
	})
	r.test("a download's type is never guessed", func(t *testing.T, r runner) {
		r.copy(file("page.html", "<html><script>alert(1)</script>"))
		header := r.call("GET", r.path()+"/files/raw?path=page.html", "").header
		require.Equal(t, "application/octet-stream", header.Get("Content-Type"))
		require.Equal(t, "nosniff", header.Get("X-Content-Type-Options"))
	})
	r.test("a link downloads as its target; what is no file is a 424", func(t *testing.T, r runner) {
		r.shell("echo target > target; ln -s target link; mkfifo fifo")
		require.Equal(t, "target\n", r.read("link"))
		for _, path := range []string{"missing", "dir", "fifo", "/etc/shadow"} {
			_, err := r.ReadFile(r.ctx, r.id, path)
			requireRefusal(t, err, http.StatusFailedDependency, path)
		}
		_, err := r.ListFiles(r.ctx, r.id, client.ListRequest{Path: "missing"})
		requireRefusal(t, err, http.StatusFailedDependency, "missing")
	})
	r.test("privilege opens what the user cannot read", func(t *testing.T, r runner) {
		closing := piped("umask 077; mkdir closed; echo secret > closed/a")
		closing.Privileged = true
		r.exec(closing)
		require.Equal(t, http.StatusFailedDependency, r.call("GET", r.path()+"/files/raw?path=closed/a", "").status)
		require.Equal(t, "secret\n", r.call("GET", r.path()+"/files/raw?path=closed/a&privilegedExecution=true", "").body)
		require.Equal(t, []string{"a"}, r.names(client.ListRequest{Path: "closed", Privileged: true}))
	})
	r.test("a file larger than the runner's memory streams in and out", func(t *testing.T, r runner) {
		const size = (memoryMB + 22) << 20
		require.NoError(t, r.Upload(r.ctx, r.id, "large", noise(size)))
		content, err := r.Download(r.ctx, r.id, "large", false)
		require.NoError(t, err)
		defer content.Close()
		require.Equal(t, sum(t, noise(size)), sum(t, content))
	})
	r.test("an upload that breaks off leaves the old file", func(t *testing.T, r runner) {
		r.copy(file("kept", "old"))
		broken := errors.New("broken")
		require.ErrorIs(t, r.Upload(r.ctx, r.id, "kept", io.MultiReader(noise(8<<20), iotest.ErrReader(broken))), broken)
		require.Equal(t, "old", r.read("kept"))
		requireRefusal(t, r.Upload(r.ctx, r.id, "kept/below", strings.NewReader("x")), http.StatusFailedDependency, "kept/below")
	})
	r.test("a download that the runner's end cuts off is an error", func(t *testing.T, r runner) {
		content, err := r.Download(r.ctx, r.id, "large", false)
		require.NoError(t, err)
		defer content.Close()
		r.kill()
		_, err = io.Copy(io.Discard, content)
		require.ErrorIs(t, err, io.ErrUnexpectedEOF)
	})
}

func TestImageWithoutAShell(t *testing.T) {
	u := connect(t)
	r := u.claim(client.ClaimRequest{EnvironmentID: u.environment(spec(cluster.ImageNoShell, 0))})
	r.copy(file("dir/a", "there"), file("b", ""))
	require.NoError(t, r.UpdateFiles(r.ctx, r.id, client.FileUpdate{Delete: []string{"b"}}))
	require.Equal(t, []string{"./dir", "./dir/a"}, r.names(client.ListRequest{Recursive: true}))
	require.Equal(t, "there", r.read("dir/a"))
	require.Equal(t, "error "+client.FailureGeneral, r.run("true").ending())
	require.Equal(t, verdict.StartFailed, r.exec(client.Command("true")).Verdict.Reason)
}
