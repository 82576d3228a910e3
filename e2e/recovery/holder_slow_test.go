//go:build slow

package recovery_test

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"nereus/e2e/cluster"
	"nereus/e2e/internal/images"
	"nereus/shared/link"
)

// With vfs a container's root is no mount of its own, but a folder with a whole copy of the image.
func TestImageHoldersWithAnotherStorageDriver(t *testing.T) {
	playIn(t, link.Direct, cluster.Options{}, func(s scene) {
		// A cluster must start with the usual driver, since it may be the one that fills the cache of images.
		s.Must(os.WriteFile(filepath.Join(s.Dir, "docker.json"), []byte(`{"storage-driver": "vfs"}`), 0o644))
		s.Must(s.Engine.Restart(syscall.SIGTERM))
		require.Equal(t, "vfs", s.docker("info", "--format", "{{.Driver}}"))
		s.Must(images.Import(s.Docker))
		testImageHolders(s)
	})
}
