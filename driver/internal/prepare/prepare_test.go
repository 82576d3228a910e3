package prepare

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"nereus/driver/internal/spec"
)

func TestLinksCannotLeadOutOfTheAllocation(t *testing.T) {
	alloc, outside := t.TempDir(), t.TempDir()
	link := filepath.Join(alloc, "link")
	require.NoError(t, os.Symlink(outside, link))
	require.NoError(t, checkConfined(alloc, filepath.Join(alloc, "not", "yet")))
	require.ErrorContains(t, checkConfined(alloc, link), "must stay inside")
	require.ErrorContains(t, checkConfined(alloc, filepath.Join(link, "new")), "must stay inside")

	require.Error(t, writeFile(alloc, spec.File{Path: filepath.Join(link, "hosts")}))
	require.NoError(t, writeFile(alloc, spec.File{Path: link, Content: "x"}))
	require.FileExists(t, link)
	require.NoFileExists(t, filepath.Join(outside, "hosts"))
}

func TestSeccompProfilesAreInlined(t *testing.T) {
	path := filepath.Join(t.TempDir(), "profile")
	_, err := inlineSeccomp([]string{"seccomp=" + path})
	require.ErrorContains(t, err, "security_opt")
	require.NoError(t, os.WriteFile(path, []byte("{ \"a\": 1 }\n"), 0o600))
	got, err := inlineSeccomp([]string{"seccomp=" + path, "seccomp=unconfined", "no-new-privileges"})
	require.NoError(t, err)
	require.Equal(t, []string{`seccomp={"a":1}`, "seccomp=unconfined", "no-new-privileges"}, got)
}
