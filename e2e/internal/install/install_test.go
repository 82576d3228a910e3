package install

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"crypto/md5"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func program(script string) *fstest.MapFile {
	return &fstest.MapFile{Data: []byte("#!/bin/sh\n" + script + "\n"), Mode: 0o755}
}

// folderOf returns a folder with the files, for PATH.
func folderOf(t *testing.T, files fstest.MapFS) string {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, files))
	return dir
}

// standIn serves the files on loopback, in place of a publisher's site.
func standIn(t *testing.T, files fstest.MapFS) *httptest.Server {
	server := httptest.NewServer(http.FileServerFS(files))
	t.Cleanup(server.Close)
	return server
}

// nomadRelease lays out version 1.2.3 as HashiCorp does. What is served has the suffix, and the checksum has not.
func nomadRelease(t *testing.T, suffix string) *httptest.Server {
	var archive bytes.Buffer
	writer := zip.NewWriter(&archive)
	require.NoError(t, writer.AddFS(fstest.MapFS{"nomad": program("echo released")}))
	require.NoError(t, writer.Close())
	name := "nomad_1.2.3_linux_" + runtime.GOARCH + ".zip"
	return standIn(t, fstest.MapFS{
		"nomad/1.2.3/nomad_1.2.3_SHA256SUMS": {Data: fmt.Appendf(nil, "%x  %s\n", sha256.Sum256(archive.Bytes()), name)},
		"nomad/1.2.3/" + name:                {Data: append(archive.Bytes(), suffix...)},
	})
}

func says(t *testing.T, n Nomad) string {
	path, err := n.Path()
	require.NoError(t, err)
	output, err := Output(exec.Command(path))
	require.NoError(t, err)
	return output
}

func TestNomadOnPathComesFirst(t *testing.T) {
	t.Setenv("PATH", folderOf(t, fstest.MapFS{"nomad": program("echo present"), "conda": program("exit 1")}))
	assert.Equal(t, "present", says(t, Nomad{CacheDir: t.TempDir()}))
}

func TestNomadComesFromCondaForgeAlone(t *testing.T) {
	conda := program(`/bin/mkdir -p $4/bin; printf '#!/bin/sh\necho %s' "$5 $6 $7 $8" >$4/bin/nomad; /bin/chmod +x $4/bin/nomad`)
	t.Setenv("PATH", folderOf(t, fstest.MapFS{"conda": conda}))
	assert.Equal(t, "--override-channels --channel conda-forge nomad="+DefaultNomadVersion, says(t, Nomad{CacheDir: t.TempDir()}))
}

func TestNomadIsDownloadedOnce(t *testing.T) {
	t.Setenv("PATH", folderOf(t, fstest.MapFS{"nomad": program("echo another version")}))
	release := nomadRelease(t, "")
	n := Nomad{Version: "1.2.3", CacheDir: t.TempDir(), Releases: release.URL}
	assert.Equal(t, "released", says(t, n))
	release.Close()
	assert.Equal(t, "released", says(t, n))
}

func TestBadDownloadInstallsNothing(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	for version, want := range map[string]string{"1.2.3": "not the published one", "9.9.9": "404 Not Found"} {
		n := Nomad{Version: version, CacheDir: t.TempDir(), Releases: nomadRelease(t, "tampered").URL}
		_, err := n.Path()
		assert.ErrorContains(t, err, want)
		assert.NoDirExists(t, filepath.Join(n.CacheDir, "nomad-"+version))
	}
}

func archiveWith(t *testing.T, path string) []byte {
	var archive bytes.Buffer
	zipped := gzip.NewWriter(&archive)
	writer := tar.NewWriter(zipped)
	require.NoError(t, writer.AddFS(fstest.MapFS{path: program("echo downloaded")}))
	require.NoError(t, writer.Close())
	require.NoError(t, zipped.Close())
	return archive.Bytes()
}

func TestSeaweedFSIsDownloadedWhereCondaFails(t *testing.T) {
	archive, name := archiveWith(t, "weed"), "1.2/linux_"+runtime.GOARCH+".tar.gz"
	release := fstest.MapFS{name: {Data: archive}, name + ".md5": {Data: fmt.Appendf(nil, "%x\n", md5.Sum(archive))}}
	t.Setenv("SEAWEEDFS_DOWNLOADS", standIn(t, release).URL)
	t.Setenv("PATH", folderOf(t, fstest.MapFS{"micromamba": program("exit 1")})+":"+os.Getenv("PATH"))
	dir := t.TempDir()
	require.NoError(t, Run("../../scripts/tool", "seaweedfs", "1.2", dir))
	assert.NoError(t, Run(dir+"/bin/weed"))
}

func TestGoIsDownloadedWhereItIsTooOld(t *testing.T) {
	archive := archiveWith(t, "go/bin/go")
	sum := fmt.Sprintf("%x", sha256.Sum256(archive))

	for _, tc := range []struct {
		name, present, sum string
		installed, fails   bool
	}{
		{"new enough", "1.22.2", sum, false, false},
		{"too old", "1.19.8", sum, true, false},
		{"wrong checksum", "1.19.8", fmt.Sprintf("%064d", 0), false, true},
	} {
		t.Run(tc.name, func(t *testing.T) {
			name := "go1.2.3.linux-" + runtime.GOARCH + ".tar.gz"
			t.Setenv("GO_DOWNLOADS", standIn(t, fstest.MapFS{name: {Data: archive}, name + ".sha256": {Data: []byte(tc.sum)}}).URL)
			t.Setenv("PATH", folderOf(t, fstest.MapFS{"go": program("echo go version go" + tc.present)})+":"+os.Getenv("PATH"))
			dir := filepath.Join(t.TempDir(), "go")
			err := Run("../../scripts/tool", "go", "1.2.3", dir)
			assert.Equal(t, tc.fails, err != nil, "%v", err)
			assert.Equal(t, tc.installed, Run(dir+"/bin/go") == nil)
		})
	}
}
