package hostile

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/shared/verdict"
)

func sandboxed(t *testing.T, runtime string) environment {
	t.Helper()
	defer t.Parallel() // its pool fills while other tests run
	spec := defaults()
	spec.Runtime, spec.MemoryLimit, spec.CPULimit, spec.PrewarmingPoolSize = runtime, 128, 1000, 1
	return putEnvironment(t, spec)
}

func TestGVisorRunsPrograms(t *testing.T) {
	r := sandboxed(t, "runsc").claim()
	require.Contains(t, r.output("dmesg"), "gVisor")
	require.Equal(t, "user", r.output("id -un >/dev/stdout; echo >/dev/stderr"))
	r.works()

	stream := r.start(client.Program{Command: `echo ready >/dev/stdout; read line; echo "<$line>"; sleep 200 & exit 3`})
	require.NoError(t, stream.Send(r.ctx, []byte("typed\n")))
	result := r.wait(stream)
	require.Contains(t, result.Stdout, "<typed>\r\n")
	require.Equal(t, "exited 3", result.Verdict.String())

	require.Equal(t, verdict.TimedOut, r.exec(client.Program{Command: "(setsid sleep 100 &); sleep 100", TimeLimit: 1}).Verdict.Reason)
	require.Equal(t, "sleep 200", r.output("ps -C sleep -o args="))
	require.Equal(t, verdict.CPUExceeded, r.exec(client.Program{Command: "while :; do :; done", CPUTimeLimit: 0.2}).Verdict.Reason)

	r.output("ln -s /etc/shadow planted")
	_, err := r.api.Download(r.ctx, r.id, "planted", true)
	require.ErrorContains(t, err, "permission denied")
	content, err := r.api.ReadFile(r.ctx, r.id, "proof")
	require.NoError(t, err)
	require.Equal(t, "alive", string(content))
	entries, err := r.api.ListFiles(r.ctx, r.id, client.ListRequest{})
	require.NoError(t, err)
	require.Len(t, entries, 2)

	require.NoError(t, r.api.UpdateFiles(r.ctx, r.id, client.FileUpdate{Copy: []client.File{{Path: "a/b/link", LinkTarget: "file", Owner: client.OwnerUser}}}))
	r.output("echo through >a/b/link")
	archive, err := r.api.DownloadArchive(r.ctx, r.id, "a", false)
	require.NoError(t, err)
	require.NoError(t, r.api.UploadArchive(r.ctx, r.id, "copy", client.OwnerUser, archive))
	require.Equal(t, "through", r.output("cat copy/b/link"))
	entries, err = r.api.ListFiles(r.ctx, r.id, client.ListRequest{Path: "copy/b/link"})
	require.NoError(t, err)
	require.Equal(t, "l user nogroup", entries[0].EntryType+" "+entries[0].Owner+" "+entries[0].Group)
}

func TestUnderGVisorAHogEndsItsRunner(t *testing.T) {
	e := sandboxed(t, "runsc")
	r := e.claim()
	result := r.run("tail /dev/zero")
	require.Equal(t, client.FailureOutOfMemory, string(result.Last.Data))
	require.Equal(t, verdict.OOMKilled, result.Verdict.RunnerReason)
	e.claim().works()
}

func TestUnderGVisorAForkBombEndsItsRunner(t *testing.T) {
	e := sandboxed(t, "runsc")
	r := e.claim()
	r.compile("bomb", bomb)
	result := r.run("./bomb")
	require.Equal(t, verdict.RunnerEnded, result.Verdict.Reason)
	require.Equal(t, verdict.OOMKilled, result.Verdict.RunnerReason)
	e.claim().works()
}

func TestGVisorsMissingFlagIsNamed(t *testing.T) {
	e := sandboxed(t, "runsc-closed")
	cluster.Eventually(t, func(t *assert.CollectT) {
		stored, err := e.api.Environment(e.ctx, e.id)
		require.NoError(t, err)
		require.Contains(t, stored.Pool.Problem, "--host-uds=open")
	})
}
