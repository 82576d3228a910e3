//go:build cgroup2

package cgroup2_test

import (
	"bytes"
	"fmt"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/machine"
)

func stepsAreIsolated(h host) {
	large, err := h.api.StoreBlob(h.Context(), bytes.Repeat([]byte("input\n"), 100_000)) // large enough to be mounted
	require.NoError(h, err)
	step := func(isolation client.Isolation, command string, limits client.StepLimits, files ...client.File) client.Step {
		return client.Step{Program: client.Program{Command: command}, Isolation: isolation, StepLimits: limits, Files: files}
	}
	result, err := h.api.Run(h.Context(), client.RunRequest{EnvironmentID: direct, Wait: new(machine.Patience.Seconds()), Steps: []client.Step{
		step("", "echo built >program", client.StepLimits{}),
		step(client.Fork, "cat program; rm program", client.StepLimits{}),
		step(client.Fresh, "ls; wc -l <data; grep -c ' /workspace/data ' /proc/mounts", client.StepLimits{}, client.File{Path: "data", Blob: large}),
		step(client.Fork, hog, client.StepLimits{MemoryLimit: 48}),
		step(client.Fork, "exec yes >file 2>/dev/null", client.StepLimits{WriteLimit: 1 << 20}),
		step("", "ls", client.StepLimits{}),
	}})
	require.NoError(h, err)
	var got []string
	for _, step := range result.Steps {
		got = append(got, fmt.Sprintf("%s %q", step.Verdict.Reason, step.Stdout+step.Stderr))
	}
	assert.Equal(h, []string{
		`exited ""`, `exited "built\n"`, `exited "data\n100000\n1\n"`, `oom_killed ""`, `output_exceeded ""`, `exited "program\n"`,
	}, got)
}

// listing shows what a snapshot must keep of the files that snapshotsFork changes.
const listing = `find /workspace /home -mindepth 1 -printf '%p %y %m %u %l\n' | sort; cat /workspace/*/file`

func snapshotsFork(h host) {
	runner := h.claim(direct)
	for _, change := range []string{
		"mkdir first; echo one >first/file; chmod 640 first/file; ln -s first/file link; rm ~/.bashrc",
		"mv first second; echo two >>second/file; rm link",
	} {
		h.prints(runner, change)
		want := h.prints(runner, listing)
		snapshot, err := h.api.CreateSnapshot(h.Context(), runner.ID, client.SnapshotRequest{})
		require.NoError(h, err)
		runner = h.claimWith(client.ClaimRequest{EnvironmentID: direct, SnapshotID: snapshot.ID})
		assert.Equal(h, want, h.prints(runner, listing))
	}
	assert.Equal(h, "one\ntwo\ndocker-default (enforce)", h.prints(runner, "cat second/file /proc/self/attr/current"))
	assert.Equal(h, overLimit, h.exec(runner, client.Program{Command: hog}).Verdict.String())
}

// fetch prints the body of an HTTP answer.
const fetch = "timeout 20 busybox wget -qO- "

func aNetworkedRunnerIsFenced(h host) {
	runner := h.claim(networked)
	h.prints(runner, "echo served >index.html; busybox httpd -p 8000")
	h.awaitOutput("^served$", fetch+"http://"+runner.MappedPorts[0].HostAddress)

	// The coordinator's port, which the node itself reaches.
	const connect = "timeout 10 bash -c '</dev/tcp/" + machine.Address + "/7200'"
	h.must(connect)
	h.prints(runner, "! "+connect)
}
