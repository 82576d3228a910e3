package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os/exec"
	"strings"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"nereus/e2e/cluster"
)

const bareName = "bare `bash -c true`"

// bareTrue gets the same few variables as a runner's shell; a locale alone would slow it down.
func bareTrue() {
	bash := exec.Command("/bin/bash", "-c", "true")
	bash.Env = []string{"PATH=/usr/bin:/bin", "HOME=/", "TERM=xterm"}
	check(bash.Run())
}

func bareMedian() time.Duration { return repeat(500, bareTrue).median() }

// dockerRun starts a container that, like a runner, has no network.
func (b bench) dockerRun() string {
	return must(b.Docker("run", "-d", "--network=none", cluster.ImageDebian, "sleep", "infinity"))
}

// dockerExec returns a function that runs `true` in a container through the Engine API.
func (b bench) dockerExec(container string) func() {
	engine := http.Client{Transport: &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", strings.TrimPrefix(b.DockerHost, "unix://"))
	}}}
	post := func(path, body string) []byte {
		answer, err := engine.Post("http://docker"+path, "application/json", strings.NewReader(body))
		check(err)
		defer answer.Body.Close()
		content := must(io.ReadAll(answer.Body))
		expect(answer.StatusCode < http.StatusMultipleChoices, "Docker answered %s: %s", answer.Status, content)
		return content
	}
	return func() {
		var created struct{ ID string }
		check(json.Unmarshal(post("/containers/"+container+"/exec", `{"Cmd": ["bash", "-c", "true"], "AttachStdout": true}`), &created))
		post("/exec/"+created.ID+"/start", "{}")
	}
}

const stockJob = `job %q {
  group "idle" {
    count = %d
    ephemeral_disk { size = 10 }
    task "idle" {
      driver = "docker"
      config {
        image        = %q
        command      = "sleep"
        args         = ["infinity"]
        network_mode = "none"
      }
      logs {
        disabled      = %t
        max_files     = 1
        max_file_size = 1
      }
      resources {
        cpu    = 20
        memory = 256
      }
    }
  }
}`

// stockTasks runs idle tasks under Nomad's own Docker driver, and returns one of them.
func (b bench) stockTasks(name string, count int, logs bool) *nomad.Allocation {
	jobs := b.API.Jobs()
	_, _, err := jobs.Register(must(jobs.ParseHCL(fmt.Sprintf(stockJob, name, count, cluster.ImageDebian, !logs), true)), nil)
	check(err)
	for ; ; time.Sleep(10 * pollPause) {
		check(b.ctx.Err())
		allocs, _, err := jobs.Allocations(name, false, nil)
		check(err)
		running := 0
		for _, alloc := range allocs {
			expect(alloc.ClientStatus != nomad.AllocClientStatusFailed, "a task of Docker's driver failed")
			if alloc.ClientStatus == nomad.AllocClientStatusRunning {
				running++
			}
		}
		if running == count {
			alloc, _, err := b.API.Allocations().Info(allocs[0].ID, nil)
			return must(alloc, err)
		}
	}
}

func (b bench) nomadExec(alloc *nomad.Allocation, command string, stdin io.Reader, stdout io.Writer) {
	code := must(b.API.Allocations().Exec(b.ctx, alloc, "idle", false, []string{"bash", "-c", command}, stdin, stdout, io.Discard, nil, nil))
	expect(code == 0, "%q ended with %d under Nomad exec", command, code)
}
