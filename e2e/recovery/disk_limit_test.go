package recovery_test

import (
	"bytes"
	"io"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/e2e/internal/scenes"
	"nereus/shared/verdict"
)

func TestFilesAtTheDiskLimit(t *testing.T) {
	play(t, cluster.Options{CoordinatorEnv: []string{"NEREUS_DISK_LIMIT_MB=40"}}, func(s scene) {
		s.Put(1, scenes.Environment(0))
		small := []client.File{{Path: "small", Content: []byte("content")}}
		overfill := func(s scene, r client.Runner) {
			result := s.Exec(r, "head -c 50M /dev/zero >full; sleep 90")
			require.Equal(s.T, verdict.Cancelled, result.Verdict.Reason)
			require.Contains(s.T, result.Verdict.Cause, "over its disk limit of 40 MB")
			err := s.Client.UpdateFiles(s.Ctx, r.ID, client.FileUpdate{Copy: small})
			require.Equal(s.T, http.StatusRequestEntityTooLarge, client.StatusOf(err))
		}

		s.then("copies work as soon as there is room", func(s scene) {
			r := s.Claim(1)
			overfill(s, r)
			require.Equal(s.T, "exited 0", s.Exec(r, "rm full").Verdict.String())
			s.Must(s.Client.UpdateFiles(s.Ctx, r.ID, client.FileUpdate{Copy: small}))

			overfill(s, r)
			s.Must(s.Client.UpdateFiles(s.Ctx, r.ID, client.FileUpdate{Delete: []string{"full"}, Copy: small}))
		})

		s.then("a file that is being replaced counts once", func(s scene) {
			r := s.Claim(1)
			content := make([]byte, 30<<20)
			s.Must(s.Client.Upload(s.Ctx, r.ID, "data", bytes.NewReader(content)))
			waiting := s.begin(r, client.Command("echo begun; read"))

			body, sending := io.Pipe()
			uploaded := make(chan error, 1)
			go func() { uploaded <- s.Client.Upload(s.Ctx, r.ID, "data", body) }()
			_, err := sending.Write(content)
			s.Must(err)
			s.Eventually(func(t *assert.CollectT) {
				assert.Regexp(t, `^(5|6)\d\b`, s.docker("exec", s.containerOf(r), "du", "-sm", "."))
			})
			// By the time the driver has caught this neighbour, it has also looked at both copies of the file.
			overfill(s, s.Claim(1))
			s.Must(sending.Close())
			s.Must(<-uploaded)
			s.Must(waiting.Send(s.Ctx, []byte("\n")))
			require.Equal(s.T, "exited 0", s.finish(waiting).Verdict.String())

			waiting = s.begin(r, client.Command("echo begun; read"))
			s.Must(s.Client.Upload(s.Ctx, r.ID, "second", bytes.NewReader(content)))
			require.Contains(s.T, s.finish(waiting).Verdict.Cause, "disk limit", "a file that is added counts")
		})
	})
}
