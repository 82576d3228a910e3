//go:build cgroup2

package cgroup2_test

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/e2e/internal/reasons"
	"nereus/e2e/internal/talk"
	"nereus/e2e/machine"
	"nereus/shared/verdict"
)

// The environments. The first is the one that the manual makes.
const (
	direct = iota + 1
	inDocker
	networked
	scratch // for a test to change
)

// host is the machine with Nereus installed, as one test sees it.
type host struct {
	*testing.T
	*machine.Machine
	api *client.Client
}

// then runs one part of the test. The later ones run even if it fails, since getting there takes long.
func (h host) then(name string, part func(host)) {
	h.T.Run(name, func(t *testing.T) {
		h.T = t
		t.Cleanup(h.showJournalOfFailure)
		part(h)
	})
}

func (h host) showJournalOfFailure() {
	if !h.Failed() {
		return
	}
	journal, err := h.Shell("journalctl --no-pager --output short-precise")
	assert.NoError(h, err)
	cluster.ShowLog(h, "machine", journal, 100)
}

func (h host) must(script string) string {
	h.Helper()
	output, err := h.Shell(script)
	require.NoError(h, err)
	return output
}

func (h host) eventually(check func(*assert.CollectT)) {
	h.Helper()
	require.EventuallyWithT(h, check, machine.Patience, time.Second)
}

// awaitOutput repeats a script until it succeeds and prints something that matches the pattern.
func (h host) awaitOutput(pattern, script string) {
	h.Helper()
	h.eventually(func(t *assert.CollectT) {
		output, err := h.Shell(script)
		require.NoError(t, err)
		require.Regexp(t, pattern, output)
	})
}

// newClient trusts only the authority that the manual has made.
func (h host) newClient() *client.Client {
	authorities := x509.NewCertPool()
	require.True(h, authorities.AppendCertsFromPEM([]byte(h.must("cat /etc/nereus/ca.pem"))))
	api := client.New("https://"+machine.Name+":7200", h.must("cat /etc/nereus/token"))
	api.HTTP = &http.Client{Transport: &http.Transport{DialContext: h.DialContext, TLSClientConfig: &tls.Config{RootCAs: authorities}}}
	return api
}

func (h host) claim(environment int) client.Runner {
	h.Helper()
	return h.claimWith(client.ClaimRequest{EnvironmentID: environment})
}

// claimWith returns a runner that is released at the test's end, if it lives until then.
func (h host) claimWith(request client.ClaimRequest) client.Runner {
	h.Helper()
	request.Wait = new(machine.Patience.Seconds())
	claim, err := h.api.Claim(h.Context(), request)
	require.NoError(h, err)
	h.Cleanup(func() { _, _ = h.Shell("nereus runner rm " + claim.RunnerID) })
	runner, err := h.api.Runner(h.Context(), claim.RunnerID)
	require.NoError(h, err)
	return runner
}

func (h host) exec(r client.Runner, program client.Program) client.Result {
	h.Helper()
	result, err := h.api.Exec(h.Context(), r.ID, client.ExecuteRequest{Program: program, Pipes: true})
	require.NoError(h, err)
	return result
}

// prints runs a command that must succeed, and returns its output.
func (h host) prints(r client.Runner, command string) string {
	h.Helper()
	result := h.exec(r, client.Program{Command: command})
	require.Equal(h, "exited 0", result.Verdict.String(), "%s\n%s", command, result.Stderr)
	return strings.TrimSpace(result.Stdout)
}

// ends waits for the verdict of a runner or an allocation, and checks that it has one of the reasons.
func (h host) ends(id string, want ...verdict.Reason) {
	h.Helper()
	var found client.Lookup
	h.eventually(func(t *assert.CollectT) {
		var err error
		found, err = h.api.Lookup(h.Context(), id)
		require.NoError(t, err)
		require.NotNil(t, found.Verdict, "%s lives", id)
		if slices.ContainsFunc(want, reasons.RefinesStopped) {
			require.NotEqual(t, verdict.Stopped, found.Verdict.Reason, "%+v", found)
		}
	})
	assert.Contains(h, want, found.Verdict.Reason, "%+v", found)
}

// undisturbed checks that a program in each sandbox talks on through an event, over one connection, with nothing lost or repeated.
func (h host) undisturbed(event func(), environments ...int) {
	var talks []*talk.Talk
	for _, environment := range environments {
		conversation, err := talk.Start(h.Context(), h.api, h.claim(environment).ID)
		require.NoError(h, err)
		require.NoError(h, conversation.Flowing())
		talks = append(talks, conversation)
	}
	event()
	for _, conversation := range talks {
		conversation.RequireIntact(h)
	}
}

// plainJob is a job of one task, which is not tried again. Its type is batch, unless another is named.
type plainJob struct {
	name, jobType, script string
	priority, cpu         int
}

const plainJobSpec = `job %q {
  type     = %q
  priority = %d
  reschedule {
    attempts  = 0
    unlimited = false
  }
  group "main" {
    restart { attempts = 0 }
    task "main" {
      driver = "nereus"
      config {
        image      = "nereus-local/busybox:1"
        entrypoint = ["sh", "-c", %q]
      }
      resources {
        cpu    = %d
        memory = 64
      }
    }
  }
}`

// forever is a plain task that leaves with 0 when it is asked to, so that its exit code says nothing of the reason.
const forever = "trap 'exit 0' TERM; sleep 100000 & wait"

// submit runs the job in the coordinator's namespace, and returns its allocation once the driver has started or ended the task.
func (h host) submit(job plainJob) string {
	h.Helper()
	spec := fmt.Sprintf(plainJobSpec, job.name, cmp.Or(job.jobType, "batch"), max(job.priority, 1), job.script, max(job.cpu, 50))
	h.must("nomad job run -namespace nereus -detach - <<'END'\n" + spec + "\nEND")
	return h.startedTask(job.name).AllocationID
}

// startedTask waits for a job's task.
func (h host) startedTask(job string) (task client.Task) {
	h.Helper()
	h.eventually(func(t *assert.CollectT) {
		found, err := h.api.Job(h.Context(), "", job)
		require.NoError(t, err)
		require.Len(t, found.Tasks, 1, "%+v", found)
		task = found.Tasks[0]
		require.NotEqual(t, client.Starting, task.State)
	})
	return task
}
