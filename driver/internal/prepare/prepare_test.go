package prepare

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"nereus/driver/internal/allocdir"
	"nereus/driver/internal/config"
	"nereus/driver/internal/spec"
)

func TestLinksCannotRedirectAMount(t *testing.T) {
	dir := allocdir.Dir(t.TempDir())
	in := func(name string) string { return filepath.Join(string(dir), name) }
	require.NoError(t, os.MkdirAll(dir.Logs(), 0o700))
	for name, target := range map[string]string{"out": t.TempDir(), "to-logs": "alloc/logs", "above-logs": "alloc"} {
		require.NoError(t, os.Symlink(target, in(name)))
	}
	require.NoError(t, CheckMounts(dir, []spec.AllocMount{{Source: in("not/yet")}, {Source: in("alloc")}, {Source: in("to-logs"), ReadOnly: true}}))
	for name, want := range map[string]string{
		"out": "must stay inside", "out/new": "must stay inside",
		"to-logs": "logs writable", "to-logs/new": "logs writable", "above-logs": "logs writable",
	} {
		require.ErrorContains(t, CheckMounts(dir, []spec.AllocMount{{Source: in(name)}}), want, name)
	}
}

func TestARefillNeedsNoEngineAndRewritesOnlyWhatDiffers(t *testing.T) {
	withoutEngine := Preparer{node: spec.Node{Config: config.DefaultPlugin()}}
	task := spec.Task{
		AllocDir: allocdir.Dir(t.TempDir()), Resources: spec.Resources{MemoryMB: 64}, Config: config.Task{Image: "name", Runner: &config.Runner{}},
	}
	refill := func(filesDir string) spec.File {
		c, err := withoutEngine.Prepare(t.Context(), task, spec.Placement{ImageID: "sha256:1", FilesDir: filesDir}, nil)
		require.NoError(t, err)
		require.Equal(t, "sha256:1", c.Image)
		content, err := os.ReadFile(c.Files[0].Path)
		require.NoError(t, err)
		require.Equal(t, c.Files[0].Content, string(content))
		return c.Files[0]
	}
	hosts, longAgo := refill(""), time.Unix(1000, 0)
	require.NoError(t, os.Chtimes(hosts.Path, longAgo, longAgo))
	refill("")
	info, err := os.Stat(hosts.Path)
	require.NoError(t, err)
	require.Equal(t, longAgo, info.ModTime())

	require.NoError(t, os.WriteFile(hosts.Path, []byte(hosts.Content+"more"), 0o600))
	refill("")

	own := filepath.Join(t.TempDir(), "new")
	require.Equal(t, filepath.Join(own, "hosts"), refill(own).Path)
}

func TestASharedFileKeepsWhatTasksWrote(t *testing.T) {
	dir := allocdir.Dir(t.TempDir())
	path := filepath.Join(string(dir), "hosts")
	require.NoError(t, os.WriteFile(path, []byte("1 a\n12 b\nedited"), 0o600))
	for range 2 {
		require.NoError(t, addMissingLines(dir, spec.File{Path: path, Content: "1 a\n2 b\n"}))
	}
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, "1 a\n12 b\nedited\n2 b\n", string(content))

	require.NoError(t, os.Symlink(path, path+"-link"))
	require.ErrorContains(t, addMissingLines(dir, spec.File{Path: path + "-link", Content: "a\n"}), "not a regular file")
}

func TestSeccompProfilesAreInlined(t *testing.T) {
	dir, path := allocdir.Dir(t.TempDir()), filepath.Join(t.TempDir(), "profile")
	_, err := inlineSeccomp(dir, []string{"seccomp=" + path})
	require.ErrorContains(t, err, "security_opt")
	require.NoError(t, os.WriteFile(path, []byte("{ \"a\": 1 }\n"), 0o600))
	got, err := inlineSeccomp(dir, []string{"seccomp=" + path, "seccomp=unconfined", "no-new-privileges"})
	require.NoError(t, err)
	require.Equal(t, []string{`seccomp={"a":1}`, "seccomp=unconfined", "no-new-privileges"}, got)

	link := filepath.Join(string(dir), "link")
	require.NoError(t, os.Symlink(path, link))
	_, err = inlineSeccomp(dir, []string{"seccomp=" + link})
	require.ErrorContains(t, err, "escapes")
}
