package jobs

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// TestTheJobsOfNomadJobInitRun changes only the driver and the image. In the place of Redis, a web server has its port.
func TestTheJobsOfNomadJobInitRun(t *testing.T) {
	t.Parallel()
	c := shared(t)
	const image = "nereus-local/cache:1"
	deriveImage(t, c, image, `CMD ["sh", "-c", "echo cached >index.html; httpd -p 6379; `+idle+`"]`)
	for _, form := range []string{"long", "short"} {
		t.Run(form, func(t *testing.T) { // one after the other, since both jobs have one name
			path := filepath.Join(t.TempDir(), "example.nomad.hcl")
			c.MustNomad(t, "job", "init", fmt.Sprint("-short=", form == "short"), path)
			written, err := os.ReadFile(path)
			require.NoError(t, err)
			require.Contains(t, string(written), `driver = "docker"`)
			text := regexp.MustCompile(`"redis:.*"`).ReplaceAllString(strings.ReplaceAll(string(written), `driver = "docker"`, `driver = "nereus"`), `"`+image+`"`)
			require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
			c.MustNomad(t, "job", "run", "-detach", path)
			a := allocsOf(t, c, "example", 1)[0]
			a.task = "redis"
			servesPage(t, a.prints("ready").address(), "cached\n")
		})
	}
}
