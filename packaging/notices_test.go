package packaging_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// noticesOf builds a program that contains a module with the given files, and requires another that it does not contain.
func noticesOf(t *testing.T, files map[string]string) (string, error) {
	dir := t.TempDir()
	files["go.mod"] = `module program
go 1.26
require (
	example.com/used v1.2.3
	example.com/unused v1.0.0
)
replace example.com/used => ./used
replace example.com/unused => ./unused
`
	files["main.go"] = `package main; import "example.com/used"; func main() { used.Do() }`
	files["used/go.mod"], files["used/used.go"] = "module example.com/used", "package used; func Do() {}"
	files["unused/go.mod"] = "module example.com/unused"
	for name, content := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644))
	}
	script, err := filepath.Abs("notices")
	require.NoError(t, err)
	cmd := exec.Command("sh", "-c", `go build -buildvcs=false -o program && "$0" program`, script)
	cmd.Dir = dir
	output, err := cmd.CombinedOutput()
	return string(output), err
}

func TestNoticesHaveGosAndThoseOfEachModuleInTheProgram(t *testing.T) {
	notices, err := noticesOf(t, map[string]string{
		"used/LICENSE.md": "its licence", "used/NOTICE": "its notice", "used/internal/taken/COPYING": "another's licence", "used/notice.go": "package used",
	})
	require.NoError(t, err, notices)
	require.Regexp(t, `==== Go go1\..*: LICENSE\n\nCopyright .* The Go Authors`, notices)
	require.Regexp(t, `\n==== example.com/used@v1.2.3: LICENSE.md\n\nits licence`+
		`\n==== example.com/used@v1.2.3: NOTICE\n\nits notice`+
		`\n==== example.com/used@v1.2.3: internal/taken/COPYING\n\nanother's licence$`, notices)
	require.NotContains(t, notices, "unused")
}

func TestAModuleWithoutALicenceFails(t *testing.T) {
	output, err := noticesOf(t, map[string]string{"used/NOTICE": "its notice", "used/internal/taken/LICENSE": "another's licence"})
	require.Error(t, err)
	require.Contains(t, output, "example.com/used@v1.2.3 has no licence file")
}
