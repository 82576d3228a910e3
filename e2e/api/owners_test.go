package api_test

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
)

const script = "#!/bin/sh\necho ran"

// archiveOf gives each regular file the script as its content.
func archiveOf(t *testing.T, headers ...tar.Header) *bytes.Buffer {
	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	for _, header := range headers {
		if header.Typeflag == tar.TypeReg {
			header.Size = int64(len(script))
		}
		require.NoError(t, writer.WriteHeader(&header))
		_, err := io.WriteString(writer, script[:header.Size])
		require.NoError(t, err)
	}
	require.NoError(t, writer.Close())
	return &archive
}

// archive returns a line for each entry of a downloaded directory.
func (r runner) archive(path string, privileged bool) (lines []string) {
	r.t.Helper()
	stream, err := r.DownloadArchive(r.ctx, r.id, path, privileged)
	require.NoError(r.t, err)
	defer stream.Close()
	for archive := tar.NewReader(stream); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return lines
		}
		require.NoError(r.t, err)
		content, err := io.ReadAll(archive)
		require.NoError(r.t, err)
		lines = append(lines, fmt.Sprintf("%s %o %d %s%s", header.Name, header.Mode, header.ModTime.Unix(), header.Linkname, content))
	}
}

func TestFilesThatBelongToTheProgram(t *testing.T) {
	r := connect(t).runner()
	r.test("a repository can be run and changed", func(t *testing.T, r runner) {
		r.copy(
			client.File{Path: "own/bin/run.sh", Content: []byte(script), Owner: client.OwnerUser, Mode: "0755"},
			client.File{Path: "own/.run", LinkTarget: "bin/run.sh", Owner: client.OwnerUser},
		)
		require.NoError(t, r.UploadFile(r.ctx, r.id, client.UploadRequest{Path: "own/raw/data", Owner: client.OwnerUser, Mode: "600"}, noise(5)))
		require.Equal(t, "ran\nuser 600\n", r.shell("own/.run && stat -c '%U %a' own/raw/data && rm own/raw/data && touch own/bin/new"))
		require.Equal(t, []string{".run", "bin", "raw"}, r.names(client.ListRequest{Path: "own", Hidden: true}))
	})
	r.test("a bad entry is named", func(t *testing.T, r runner) {
		for want, entry := range map[string]client.File{
			"copy[0].owner: want root or user":     {Path: "a", Owner: "me"},
			"copy[0].mode: want octal":             {Path: "a", Mode: "rwx"},
			"copy[0].mode: 4755 would set":         {Path: "a", Mode: "4755"},
			"copy[0].mode: a link has none":        {Path: "a", Mode: "0755", LinkTarget: "b"},
			"copy[0].blob: want sha256:":           {Path: "a", Blob: "12"},
			"copy[0].blob: give either":            {Path: "a", Blob: client.Digest(nil), Content: []byte("a")},
			"copy[0].linkTarget: the path names a": {Path: "a/", LinkTarget: "b"},
			"copy[0].stdoutOf: only a step's":      {Path: "a", StdoutOf: new(0)},
		} {
			requireRefusal(t, r.UpdateFiles(r.ctx, r.id, client.FileUpdate{Copy: []client.File{entry}}), http.StatusBadRequest, want)
		}
		requireRefusal(t, r.UploadFile(r.ctx, r.id, client.UploadRequest{Path: "a", Mode: "9"}, noise(1)), http.StatusBadRequest, "mode: want octal")
	})
	r.test("an archive keeps modes, times, links and dot files", func(t *testing.T, r runner) {
		require.NoError(t, r.UploadArchive(r.ctx, r.id, "new/repo", client.OwnerUser, archiveOf(t,
			tar.Header{Name: "./", Typeflag: tar.TypeDir, Mode: 0o500},
			tar.Header{Name: "./.git/", Typeflag: tar.TypeDir, Mode: 0o750, ModTime: time.Unix(1000, 0)},
			tar.Header{Name: "./.git/caf\xe9", Typeflag: tar.TypeReg, Mode: 0o6755, ModTime: time.Unix(2000, 0)},
			tar.Header{Name: "hard", Typeflag: tar.TypeLink, Linkname: "./.git/caf\xe9"},
			tar.Header{Name: "soft", Typeflag: tar.TypeSymlink, Linkname: "hard", ModTime: time.Unix(3000, 0)},
		)))
		require.Equal(t, "ran\n", r.shell("cd new/repo && ./soft && mkfifo fifo && find .. ! -user user"))
		whole := []string{".git/ 750 1000 ", ".git/caf\xe9 755 2000 " + script, "hard 755 2000 " + script, "soft 777 3000 hard"}
		require.Equal(t, whole, r.archive("new/repo", false))

		r.copy(client.File{Path: "new/repo/secret", Mode: "0600"})
		require.Equal(t, whole, r.archive("new/repo", false))
		require.Len(t, r.archive("new/repo", true), len(whole)+1)
	})
	r.test("tar's own archives go both ways", func(t *testing.T, r runner) {
		r.shell("mkdir -p from/$(printf 'long%.0s' {1..50}) && seq 200000 >from/large && truncate -s 1M from/holes && tar -C from -S -cf from.tar .")
		require.NoError(t, r.UploadArchive(r.ctx, r.id, "unpacked", "", strings.NewReader(r.read("from.tar"))))
		packed, err := r.DownloadArchive(r.ctx, r.id, "unpacked", false)
		require.NoError(t, err)
		require.NoError(t, r.Upload(r.ctx, r.id, "back.tar", packed))
		require.Equal(t, "root\n", r.shell("mkdir back && tar -C back -xf back.tar && diff -r from back && stat -c %U unpacked/large"))
	})
	r.test("a bad archive is refused by its entry", func(t *testing.T, r runner) {
		link := tar.Header{Name: "link", Typeflag: tar.TypeSymlink, Linkname: "/tmp"}
		for _, tc := range []struct {
			archive io.Reader
			status  int
			want    string
		}{
			{archiveOf(t, tar.Header{Name: "a/../../escaped", Typeflag: tar.TypeReg}), 400, `"a/../../escaped" leaves the directory`},
			{archiveOf(t, tar.Header{Name: "/tmp/escaped", Typeflag: tar.TypeReg}), 400, `"/tmp/escaped" leaves the directory`},
			{archiveOf(t, link, tar.Header{Name: "link/escaped", Typeflag: tar.TypeReg}), 424, "link/escaped: not a directory"},
			{archiveOf(t, tar.Header{Name: "escaped", Typeflag: tar.TypeLink, Linkname: "/etc/shadow"}), 400, "not to an earlier file"},
			{archiveOf(t, tar.Header{Name: "escaped", Typeflag: tar.TypeChar}), 400, "neither a file"},
			{io.LimitReader(archiveOf(t, tar.Header{Name: "escaped", Typeflag: tar.TypeReg}), 515), 400, "not a whole, uncompressed tar"},
			{noise(2 << 20), 400, "not a whole, uncompressed tar"},
		} {
			requireRefusal(t, r.UploadArchive(r.ctx, r.id, "bad", "", tc.archive), tc.status, tc.want)
		}
		require.Empty(t, r.shell("find /tmp /workspace -name escaped"))
		requireRefusal(t, r.UploadArchive(r.ctx, r.id, "/etc/passwd", "", archiveOf(t)), http.StatusFailedDependency, "not a directory")
		_, err := r.DownloadArchive(r.ctx, r.id, "missing", false)
		requireRefusal(t, err, http.StatusFailedDependency, "missing")
	})
}

func TestAnEnvironmentNamesItsAccount(t *testing.T) {
	u := connect(t)
	named := spec(cluster.ImageDebian, 0)
	named.User = new("www-data")
	id := u.environment(named)
	u.put(id, spec(cluster.ImageDebian, 0)) // a client that does not know the field
	r := u.claim(client.ClaimRequest{EnvironmentID: id})
	r.copy(client.File{Path: "own", Owner: client.OwnerUser})
	require.Equal(t, "www-data /var/www www-data\n", r.shell("echo $(id -un) $HOME $(stat -c %U own)"))

	named.User = new("root")
	_, err := u.PutEnvironment(u.ctx, id, named)
	requireRefusal(t, err, http.StatusBadRequest, `user: "root"`)

	named.User, named.PrewarmingPoolSize = new("absent"), 1
	u.put(id, named)
	cluster.Eventually(t, func(t *assert.CollectT) {
		stored, err := u.Environment(u.ctx, id)
		require.NoError(t, err)
		require.Equal(t, named.User, stored.User)
		require.Contains(t, stored.Pool.Problem, `the image has no account "absent"`)
	})
}
