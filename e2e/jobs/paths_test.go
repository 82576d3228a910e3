package jobs

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/e2e/cluster"
)

func TestLogsFolderIsReadOnly(t *testing.T) {
	t.Parallel()
	a := job{
		config: `volumes = ["../alloc:/shared", "../alloc/logs:/logs:rw"]
			mount {
				type   = "bind"
				source = "../alloc"
				target = "/bound"
			}`,
		script: `for dir in /alloc/logs /shared/logs /logs /bound/logs /alloc/data /shared/data /bound/data; do
			if touch $dir/file; then echo $dir; fi
		done`,
	}.run(t, shared(t))
	assert.Equal(t, "/alloc/data\n/shared/data\n/bound/data", a.output())
}

// afterSibling is a job whose task starts after another of its group has run the script, with the whole allocation's
// folder at /whole.
func afterSibling(script string) job {
	return job{script: "echo overwritten | tee /local/file", group: fmt.Sprintf(`task "first" {
		driver = "nereus"
		lifecycle { hook = "prestart" }
		resources { memory = 32 }
		config {
			image   = %q
			command = "sh"
			args    = ["-ec", %q]
			volumes = ["..:/whole"]
		}
	}`, cluster.ImageBusybox, script)}
}

func TestTasksOwnFolderCannotBeALinkOutOfTheAllocation(t *testing.T) {
	t.Parallel()
	c := shared(t)
	outside, err := os.MkdirTemp(c.Dir, "outside")
	require.NoError(t, err)
	a := afterSibling("mkdir -p /whole/main; rm -rf /whole/main/local; ln -s "+outside+" /whole/main/local").run(t, c)
	assert.Contains(t, a.ending(), "must stay inside the allocation's folder")
	assert.NoFileExists(t, filepath.Join(outside, "file"))
}
