// Package imports_test holds the rules on which package may import which.
package imports_test

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/e2e/internal/install"
)

// rule bans imports. Its patterns are regular expressions for a path, and take in the packages below it.
type rule struct {
	from, exceptFrom string
	to, exceptTo     string
	direct           bool // otherwise indirect imports count too
	reason           string
}

var rules = []rule{
	{from: "nereus/driver", to: "nereus/(coordinator|e2e)", reason: "driver and coordinator are upgraded apart, and meet only in shared"},
	{from: "nereus/coordinator", to: "nereus/(driver|e2e)", reason: "driver and coordinator are upgraded apart, and meet only in shared"},
	{from: "nereus/shared", to: "nereus/(driver|coordinator|e2e)", reason: "shared is what both sides import"},
	{
		from: "nereus/driver/supervisor", to: `[^/]+\.[^/]+`, exceptTo: "golang.org/x/sys",
		reason: "the supervisor is in every runner, so it has the standard library and x/sys alone",
	},
	{
		from: "nereus", to: "github.com/hashicorp/nomad", exceptTo: "github.com/hashicorp/nomad/api",
		reason: "only Nomad's api module has an open-source licence",
	},
	{
		from: "nereus", exceptFrom: "nereus/driver/internal/engine", to: "github.com/docker/docker", direct: true,
		reason: "Docker's client stays in one package, so that replacing it is a small change",
	},
	{
		from: "nereus/driver/internal/(slot|task|node)", to: "nereus/driver/internal/(engine|prepare|image|network)", direct: true,
		reason: "a task's life reaches Docker only through its sandbox",
	},
	{from: "nereus/driver/internal/(slot|task)", to: "nereus/driver/internal/sandbox/docker", reason: "slots and tasks work with any kind of sandbox"},
	{from: "nereus/driver/internal/sandbox", to: "nereus/driver/internal/(roster|task|slot|node)", reason: "a sandbox knows nothing of claims or Nomad's calls"},
	{from: "nereus/coordinator/internal/api", to: "nereus/coordinator/internal/nomad|github.com/hashicorp/nomad", direct: true, reason: "package api is only HTTP"},
}

func matches(pattern, path string) bool {
	return pattern != "" && regexp.MustCompile("^("+pattern+")/").MatchString(path+"/")
}

func (r rule) bans(from, to string) bool {
	return matches(r.from, from) && !matches(r.exceptFrom, from) && matches(r.to, to) && !matches(r.exceptTo, to)
}

func TestImportsFollowTheRules(t *testing.T) {
	for _, r := range rules {
		field := ".Deps"
		if r.direct {
			field = ".Imports"
		}
		list, err := install.Output(exec.Command("go", "list", "-f", "{{.ImportPath}} {{join "+field+` " "}}`, "nereus/..."))
		require.NoError(t, err)
		require.True(t, regexp.MustCompile("(?m)^("+r.from+")[/ ]").MatchString(list), "no package matches %s", r.from)
		for line := range strings.Lines(list) {
			paths := strings.Fields(line)
			for _, imported := range paths[1:] {
				assert.False(t, r.bans(paths[0], imported), "%s imports %s: %s", paths[0], imported, r.reason)
			}
		}
	}
}

func TestRulesBanWhatTheyShould(t *testing.T) {
	for _, tc := range []struct {
		from, to string
		banned   bool
	}{
		{"nereus/driver/internal/task", "nereus/coordinator/client", true},
		{"nereus/coordinator/client", "nereus/driver/internal/payload", true},
		{"nereus/shared/link", "nereus/coordinator/client", true},
		{"nereus/driver/supervisor", "github.com/google/uuid", true},
		{"nereus/driver/supervisor", "golang.org/x/sys/unix", false},
		{"nereus/driver/supervisor", "encoding/json", false},
		{"nereus/e2e/cluster", "github.com/hashicorp/nomad/plugins/drivers", true},
		{"nereus/e2e/cluster", "github.com/hashicorp/nomad/api", false},
		{"nereus/e2e/cluster", "github.com/docker/docker/client", true},
		{"nereus/driver/internal/engine", "github.com/docker/docker/client", false},
	} {
		banned := false
		for _, r := range rules {
			banned = banned || r.bans(tc.from, tc.to)
		}
		assert.Equal(t, tc.banned, banned, "%s importing %s", tc.from, tc.to)
	}
}
