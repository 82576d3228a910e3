package cli_test

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
)

// plainJob is a job of one task that runs a shell script.
type plainJob struct {
	id, kind, script string
	driver, image    string
	job, group       string // HCL
	cpu              int
}

func (o operator) submit(j plainJob) {
	o.t.Helper()
	spec := fmt.Sprintf(`job %q {
  type = %q
  %s
  group "main" {
    %s
    restart { attempts = 0 }
    task "main" {
      driver       = %q
      kill_timeout = "1s"
      config {
        image   = %q
        command = "sh"
        args    = ["-c", %q]
      }
      resources {
        cpu    = %d
        memory = 32
      }
    }
  }
}`, j.id, j.kind, j.job, j.group, cmp.Or(j.driver, "nereus"), cmp.Or(j.image, cluster.ImageBusybox),
		cmp.Or(j.script, "exec sleep 3600"), cmp.Or(j.cpu, 20))
	o.MustNomad(o.t, "job", "run", "-detach", writeFile(o.t, filepath.Join(o.t.TempDir(), "job.hcl"), spec))
	o.t.Cleanup(func() { _, _ = o.Nomad("job", "stop", "-detach", "-purge", j.id) })
}

const (
	onePerDatacenter = `constraint { distinct_property = "${node.datacenter}" }`
	noReschedule     = "reschedule {\n attempts = 0\n unlimited = false\n }"
	busyboxHog       = "exec awk 'BEGIN { s = 1; while (1) s = s s }'"
)

func TestJobStatusJudgesPlacement(t *testing.T) {
	cases := []struct {
		job     plainJob
		code    int
		counts  client.JobGroup
		problem string
	}{
		{plainJob{id: "distinct", kind: "system", job: onePerDatacenter}, 0, client.JobGroup{Running: 1}, ""},
		{
			plainJob{id: "constrained", kind: "system", job: "constraint {\n attribute = \"${node.unique.name}\"\n value = \"node2\"\n }"},
			0, client.JobGroup{Running: 1}, "",
		},
		{plainJob{id: "huge-system", kind: "system", cpu: 90_000}, 2, client.JobGroup{Unplaced: 2}, "cpu exhausted"},
		{plainJob{id: "huge", kind: "service", group: "count = 3", cpu: 11_000}, 2, client.JobGroup{Running: 2, Unplaced: 1}, "cpu exhausted on 2 nodes"},
		{plainJob{id: "too-distinct", kind: "service", job: onePerDatacenter, group: "count = 2"}, 2, client.JobGroup{Running: 1, Unplaced: 1}, "no node is eligible"},
	}
	o := shared(t)
	for _, tc := range cases {
		o.submit(tc.job)
	}
	o.submit(cases[0].job) // a second evaluation finds every node filtered
	for _, tc := range cases {
		o.awaits(fmt.Sprintf(`main +%d +0 +%d .*%s`, tc.counts.Unplaced, tc.counts.Running, tc.problem), "job", "status", tc.job.id)
		r := o.try("job", "status", "--json", tc.job.id, "--wait", "0.5")
		require.Equal(t, tc.code, r.code, r.stdout)
		got := decode[client.Job](t, r.stdout).Groups[0]
		got.Name, got.Problem = "", ""
		require.Equal(t, tc.counts, got, tc.job.id)
	}

	// Room that comes free ends the shortfall.
	o.submit(plainJob{id: "waits", kind: "service", cpu: 11_000})
	o.awaits("cpu exhausted", "job", "status", "waits")
	o.MustNomad(t, "job", "stop", "-detach", "huge")
	o.must("job", "status", "--wait", "2m", "waits")
	o.awaits(`(?s)job huge: stopped.*ended +stopped.*ended +stopped`, "job", "status", "huge")
}

func TestJobStatusGivesEachTasksVerdict(t *testing.T) {
	o := shared(t)
	stream := start(t, o.Command(cluster.NomadProgram(), "operator", "api", "/v1/event/stream?topic=Allocation:own-137"))
	o.submit(plainJob{id: "own-137", kind: "batch", group: noReschedule, script: "exit 137"})
	o.submit(plainJob{id: "hog", kind: "batch", group: noReschedule, script: busyboxHog})
	o.submit(plainJob{id: "parent", kind: "batch", job: "parameterized {}", script: "true"})
	o.must("job", "status", "parent")
	o.MustNomad(t, "job", "dispatch", "-detach", "parent")
	o.MustNomad(t, "job", "dispatch", "-detach", "parent")

	o.awaits(`(?s)main +0 +0 +0 +0 +0 +1 .*ended +failed 137\n`, "job", "status", "own-137")
	o.awaits(`ended +oom_killed`, "job", "status", "hog")
	o.awaits(`(?s)is placed.*main +0 +0 +0 +0 +2 +0 .*completed.*completed`, "job", "status", "parent")
	child := decode[client.Job](t, o.must("job", "status", "--json", "parent")).Tasks[0].JobID
	require.Contains(t, o.must("job", "status", child), "completed")

	// Nomad's own record carries the driver's verdict, so it reads the same offline.
	alloc := decode[client.Job](t, o.must("job", "status", "--json", "own-137")).Tasks[0].AllocationID
	o.awaits("Terminated", "why", alloc)
	stream.prints("Terminated")
	require.Contains(t, o.must("why", "-f", writeFile(t, filepath.Join(t.TempDir(), "stream"), stream.output())), "1 × failed 137\n")
	offline := o.command("why", "-f", "-")
	offline.Stdin = strings.NewReader(o.MustNomad(t, "alloc", "status", "-json", alloc))
	require.Contains(t, finish(t, offline).stdout, "1 × failed 137\n")
}
