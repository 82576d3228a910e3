//go:build slow

package cli_test

import (
	"bytes"
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/e2e/cluster"
	"nereus/e2e/internal/install"
)

// TestReplay records Nomad's event stream through a scenario, and checks that `nereus why -f` finds in it what
// happened. The streams under coordinator/internal/cli/testdata were written by it, with NEREUS_RECORDINGS naming
// that folder.
func TestReplay(t *testing.T) {
	const drainOnShutdown = "leave_on_interrupt = true\nclient {\n drain_on_shutdown {\n deadline = \"2s\"\n }\n}"
	for _, scenario := range []struct {
		name    string
		options cluster.Options
		play    func(operator)
		want    []string
	}{
		{"endings", cluster.Options{StockDocker: true}, playEndings, []string{
			"1 × oom_killed", "1 × failed 137\n", "1 × failed 137 (inferred)", "1 × killed_externally", "1 × restarted, then running", "1 × start_failed",
		}},
		{"placement", cluster.Options{Nodes: 2}, playPlacement, []string{
			"system job distinct: 1 running, all that can be placed is placed", "service job huge: 2 running, not all is placed",
		}},
		{"slots", cluster.Options{}, playSlots, []string{": the slot ended while vacant\n", "1 × drained", "records only its own end"}},
		{"all-agents-restart", cluster.Options{Nodes: 2, NodeHCL: drainOnShutdown}, playRestart, []string{" × drained\n", "service job web: 2 running"}},
	} {
		t.Run(scenario.name, func(t *testing.T) {
			cluster.Run(t, scenario.options, func(c *cluster.Cluster) {
				o := operate(t, c)
				file := filepath.Join(t.TempDir(), scenario.name+".jsonl")
				stream := recordEvents(o)
				scenario.play(o)
				if folder := os.Getenv("NEREUS_RECORDINGS"); folder != "" {
					defer func() { require.NoError(t, install.Run("install", "-m", "644", file, folder)) }()
				}
				cluster.Eventually(t, func(collect *assert.CollectT) {
					explanation := o.must("why", "-f", writeFile(t, file, stream.output()))
					for _, want := range scenario.want {
						assert.Contains(collect, explanation, want)
					}
				})
			})
		})
	}
}

func playEndings(o operator) {
	o.submit(plainJob{id: "hog", kind: "batch", group: noReschedule, script: busyboxHog})
	o.submit(plainJob{id: "own-137", kind: "batch", group: noReschedule, script: "exit 137"})
	o.submit(plainJob{id: "stock-137", kind: "batch", group: noReschedule, script: "exit 137", driver: "docker"})
	o.submit(plainJob{id: "no-image", kind: "batch", group: noReschedule, image: "127.0.0.1:1/absent:1"})
	o.submit(plainJob{id: "killed", kind: "batch", group: noReschedule})
	o.submit(plainJob{id: "restarted", kind: "service"})
	o.awaits(`node1 +running`, "job", "status", "killed")
	o.MustDocker(o.t, "kill", o.MustDocker(o.t, "ps", "-q", "--filter", "label=nereus.job_id=killed"))
	o.awaits(`main +0 +0 +1 `, "job", "status", "restarted")
	o.MustNomad(o.t, "alloc", "restart", o.MustNomad(o.t, "job", "allocs", "-t", "{{(index . 0).ID}}", "restarted"))
}

func playPlacement(o operator) {
	distinct := plainJob{id: "distinct", kind: "system", job: onePerDatacenter}
	o.submit(distinct)
	o.awaits(`main +0 +0 +1 `, "job", "status", "distinct")
	o.submit(distinct)
	o.submit(plainJob{id: "huge", kind: "service", group: "count = 3", cpu: 11_000})
}

// playSlots drains a vacant slot and one with a runner. Only during a drain is a slot not purged before its end is on record.
func playSlots(o operator) {
	o.must("env", "apply", "1", "--image", cluster.ImageBusybox, "--pool", "0")
	o.must("run", "-e", "1", "--", "true")
	drained, killed := o.claim(nil), o.claim(nil)
	o.awaits("The slot is open", "why", drained.ID)
	o.awaits("The slot is open", "why", killed.ID)
	require.NoError(o.t, o.KillRunner(killed.ID))
	o.awaits("killed_externally", "why", killed.ID)
	o.MustNomad(o.t, "node", "drain", "-enable", "-deadline", "5s", "-detach", "-yes", o.Nodes[0].ID)
	o.awaits("^runner .*: drained", "why", drained.ID)
}

func playRestart(o operator) {
	o.must("env", "apply", "1", "--image", cluster.ImageBusybox, "--pool", "1")
	o.must("runner", "rm", o.claim(nil).ID) // a purge, of which the stream says little
	o.submit(plainJob{id: "web", kind: "service", group: "count = 2"})
	claimed := o.claim(nil)
	o.awaits(`main +0 +0 +2 `, "job", "status", "web")
	require.NoError(o.t, cluster.StopAll(syscall.SIGINT, o.Agents()...))
	require.NoError(o.t, cluster.StartAll(o.Agents()...))
	o.awaits("^runner .*: drained", "why", claimed.ID)
	for _, node := range o.Nodes {
		o.MustNomad(o.t, "node", "eligibility", "-enable", node.ID)
	}
	o.awaits(`(?m) idle .*\n`, "runner", "list")
	o.awaits(`main +0 +0 +2 `, "job", "status", "web")
}

// recordEvents collects one event a line until the test ends.
func recordEvents(o operator) *transcript {
	ctx, stop := context.WithCancel(context.Background())
	topics := "topic=Allocation&topic=Evaluation&topic=Node&topic=Job"
	body, err := o.API.Raw().Response("/v1/event/stream?"+topics, new(nomad.QueryOptions).WithContext(ctx))
	require.NoError(o.t, err)
	lines, done := &transcript{}, make(chan struct{})
	go func() {
		defer close(done)
		decoder := json.NewDecoder(body)
		decoder.UseNumber()
		for {
			var frame struct{ Events []any }
			if decoder.Decode(&frame) != nil {
				return
			}
			for _, event := range frame.Events {
				line, _ := json.Marshal(trimmed(event))
				_, _ = lines.Write(append(bytes.ReplaceAll(line, []byte(o.Dir), []byte("/cluster")), '\n'))
			}
		}
	}()
	o.t.Cleanup(func() { stop(); <-done; body.Close() })
	return lines
}

// ballast describes the machine, or makes a recording ten times larger and says nothing of an ending.
var ballast = strings.Fields(`Attributes NodeResources ReservedResources Reserved Resources AllocatedResources TaskResources
	SharedResources Metrics ScoreMetaData Meta Tasks SigningKeyID IdentitySigningKeyID TaskHandle Drivers`)

// trimmed drops ballast and empty values.
func trimmed(value any) any {
	switch value := value.(type) {
	case map[string]any:
		for key, member := range value {
			if slices.Contains(ballast, key) || member == nil || member == "" {
				delete(value, key)
			} else {
				trimmed(member)
			}
		}
	case []any:
		for _, member := range value {
			trimmed(member)
		}
	}
	return value
}
