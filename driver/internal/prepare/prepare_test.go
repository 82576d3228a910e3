package prepare

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"nereus/driver/internal/allocdir"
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
