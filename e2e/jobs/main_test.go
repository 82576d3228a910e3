// Package jobs tests the driver with ordinary job files, through Nomad's command line.
package jobs

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/e2e/cluster"
)

func TestMain(m *testing.M) {
	if slices.Contains(os.Args, gpuPlugin) {
		serveGPUs()
		return
	}
	cluster.Main(m)
}

// shared has only a few narrow consents, and Nomad's Docker driver to compare with.
var shared = cluster.Shared(cluster.Options{
	NoCoordinator: true, StockDocker: true,
	PluginConfig: `allow_devices = ["/dev/ful?"]
		allowed_modes {
			pid = ["container:first-*"]
			ipc = ["container:*"]
		}`,
	NodeHCL: "telemetry { publish_allocation_metrics = true }", // without it, newer agents ask no driver for statistics
})

// job is a job of one task. Its last three fields are HCL for those blocks.
type job struct {
	kind                string // batch if empty
	driver              string // nereus if empty
	image               string // busybox if empty
	script              string // for sh, with Nomad's interpolation
	group, task, config string
}

// idle is a script that runs until it is stopped, and then ends at once.
const idle = `trap exit TERM; echo ready; while :; do sleep 1000 & wait; done`

const jobTemplate = `job %q {
  type = %q
  %s
  group "main" {
    restart {
      attempts = 0
      mode     = "fail"
    }
    ephemeral_disk { size = 120 }
    %s
    task "main" {
      driver = %q
      %s
      config {
        image = %q
        %s
      }
    }
  }
}`

var notInName = regexp.MustCompile(`[^A-Za-z0-9]+`)

// run submits the job under the test's name.
func (j job) run(t *testing.T, c *cluster.Cluster) *alloc {
	t.Helper()
	return j.runAs(t, c, notInName.ReplaceAllString(t.Name(), "-"))
}

func (j job) runAs(t *testing.T, c *cluster.Cluster, id string) *alloc {
	t.Helper()
	kind, reschedule := cmp.Or(j.kind, "batch"), ""
	if !strings.HasPrefix(kind, "sys") {
		reschedule = "reschedule {\nattempts = 0\nunlimited = false\n}"
	}
	if j.script != "" {
		j.config += fmt.Sprintf("\ncommand = \"sh\"\nargs = [\"-c\", %q]", j.script)
	}
	if !strings.Contains(j.task, "resources") {
		j.task += "\nresources { memory = 32 }"
	}
	path := filepath.Join(t.TempDir(), "job.nomad.hcl")
	text := fmt.Sprintf(jobTemplate, id, kind, reschedule, j.group, cmp.Or(j.driver, "nereus"), j.task, cmp.Or(j.image, cluster.ImageBusybox), j.config)
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	c.MustNomad(t, "job", "run", "-detach", path)
	return allocsOf(t, c, id, 1)[0]
}

func examplePath(name string) string {
	return filepath.Join(cluster.Root(), "examples", "jobs", name+".nomad.hcl")
}

// alloc is one task of an allocation, by default the one with the name of its group.
type alloc struct {
	t               *testing.T
	c               *cluster.Cluster
	id, jobID, task string
}

// allocsOf waits for a job's allocations, and stops the job when the test ends.
func allocsOf(t *testing.T, c *cluster.Cluster, jobID string, count int) []*alloc {
	t.Helper()
	t.Cleanup(func() { _, _, _ = c.API.Jobs().Deregister(jobID, true, nil) })
	var allocs []*alloc
	cluster.Eventually(t, func(collect *assert.CollectT) {
		stubs, _, err := c.API.Jobs().Allocations(jobID, false, nil)
		require.NoError(collect, err)
		require.Len(collect, stubs, count)
		for _, stub := range stubs {
			allocs = append(allocs, &alloc{t, c, stub.ID, jobID, stub.TaskGroup})
		}
	})
	return allocs
}

func (a *alloc) info() *nomad.Allocation {
	a.t.Helper()
	info, _, err := a.c.API.Allocations().Info(a.id, nil)
	require.NoError(a.t, err)
	return info
}

// await waits until the task is in that state, or dead.
func (a *alloc) await(want string) *nomad.TaskState {
	a.t.Helper()
	var state *nomad.TaskState
	cluster.Eventually(a.t, func(collect *assert.CollectT) {
		info, _, err := a.c.API.Allocations().Info(a.id, nil)
		require.NoError(collect, err)
		state = info.TaskStates[a.task]
		require.NotNil(collect, state)
		require.Contains(collect, []string{want, "dead"}, state.State)
	})
	require.Equal(a.t, want, state.State, eventsOf(state))
	return state
}

func eventsOf(state *nomad.TaskState) string {
	var lines strings.Builder
	for _, event := range state.Events {
		fmt.Fprintf(&lines, "%s: %s\n", event.Type, event.DisplayMessage)
	}
	return lines.String()
}

// ending waits for the task's end and returns its events.
func (a *alloc) ending() string {
	a.t.Helper()
	return eventsOf(a.await("dead"))
}

// output waits for the task to succeed and returns its trimmed stdout.
func (a *alloc) output() string {
	a.t.Helper()
	state := a.await("dead")
	require.False(a.t, state.Failed, "%s%s", eventsOf(state), a.log("stderr"))
	return strings.TrimSpace(a.log("stdout"))
}

// log returns what Nomad has stored of a stream so far.
func (a *alloc) log(stream string) string {
	return a.read("alloc/logs/" + a.task + "." + stream + ".?")
}

// read joins the allocation's files that match, which is far cheaper than asking the command line.
func (a *alloc) read(pattern string) string {
	files, _ := filepath.Glob(filepath.Join(a.c.Dir, "*", "alloc", a.id, pattern))
	var whole []byte
	for _, file := range files {
		content, _ := os.ReadFile(file)
		whole = append(whole, content...)
	}
	return string(whole)
}

// prints waits for the text in the running task's stdout.
func (a *alloc) prints(text string) *alloc {
	a.t.Helper()
	a.await("running")
	cluster.Eventually(a.t, func(collect *assert.CollectT) { assert.Contains(collect, a.log("stdout"), text) })
	return a
}

func (a *alloc) stop() {
	a.t.Helper()
	_, _, err := a.c.API.Jobs().Deregister(a.jobID, false, nil)
	require.NoError(a.t, err)
}

// address returns the host address of the group's only port.
func (a *alloc) address() string {
	port := a.info().AllocatedResources.Shared.Ports[0]
	return fmt.Sprintf("%s:%d", port.HostIP, port.Value)
}

// containers returns the ids of the allocation's containers, in any state.
func (a *alloc) containers() []string {
	a.t.Helper()
	var ids []string
	for line := range strings.Lines(a.c.MustDocker(a.t, "ps", "--all", "--no-trunc", "--format", "{{.ID}} {{.Labels}}")) {
		if strings.Contains(line, a.id) {
			ids = append(ids, strings.Fields(line)[0])
		}
	}
	return ids
}

func (a *alloc) leavesNoContainer() {
	a.t.Helper()
	cluster.Eventually(a.t, func(collect *assert.CollectT) { assert.Empty(collect, a.containers()) })
}
