package hostile

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
)

func TestEveryWayOfUploadingMakesANewFile(t *testing.T) {
	inEachSandbox(t, func(t *testing.T, r runner) {
		const makefile = "out: m.py\n\t@python3 -c 'import m; print(m.x)' >out"
		const build = "make 2>&1; cat out; find m.py -mmin +10"
		require.NoError(t, r.copy("Makefile", makefile))
		require.NoError(t, r.copy("m.py", "x=1"))
		require.Equal(t, "1", r.output(build))
		require.NoError(t, r.copy("m.py", "x=2"))
		require.Equal(t, "2", r.output(build))
		require.NoError(t, r.api.Upload(r.ctx, r.id, "m.py", strings.NewReader("x=3")))
		require.Equal(t, "3", r.output(build))

		result, err := r.api.Run(r.ctx, client.RunRequest{
			EnvironmentID: r.environment.id,
			Files:         []client.File{{Path: "Makefile", Content: []byte(makefile)}, {Path: "m.py", Content: []byte("x=4")}},
			Steps:         []client.Step{{Program: client.Program{Command: build}}},
		})
		require.NoError(t, err)
		require.Equal(t, "4\n", result.Steps[0].Stdout)
	})
}

// gVisor has its own terminals, signals and /proc, so these are checked under it as well as in both sandboxes.
func TestTheTerminalAndProcUnderEachRuntime(t *testing.T) {
	t.Parallel()
	for _, runtime := range []string{"runc", namedRunc, "runsc"} {
		t.Run(runtime, func(t *testing.T) {
			t.Parallel()
			spec := defaults()
			spec.Runtime, spec.MemoryLimit, spec.CPULimit = runtime, 128, 1000
			r := putEnvironment(t, spec).claim()

			stream := r.start(client.Program{Command: `echo ready; read line; echo "$line" >&2; kill -SEGV $$`})
			require.NoError(t, stream.Send(r.ctx, []byte("aö\n")))
			result := r.wait(stream)
			require.Equal(t, "aö\r\nSegmentation fault\r\n", result.Stderr)
			require.Equal(t, "signaled 11", result.Verdict.String())

			_, err := r.api.ListFiles(r.ctx, r.id, client.ListRequest{Path: "/proc/1/fd"})
			require.Equal(t, http.StatusFailedDependency, client.StatusOf(err))
		})
	}
}
