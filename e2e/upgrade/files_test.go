//go:build slow

package upgrade_test

import (
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/e2e/internal/scenes"
)

func TestWhatAReleasedRunnerWouldIgnoreIsRefused(t *testing.T) {
	scenes.Play(t, cluster.Options{Programs: release().dir}, func(s scenes.Scene) {
		s.Put(1, scenes.Environment(0))
		old := s.Claim(1)
		s.Must(s.Coordinator.Install(cluster.Binary("nereus")))
		s.Must(s.Coordinator.Restart(syscall.SIGTERM))
		blob, err := s.Client.StoreBlob(s.Ctx, []byte("content"))
		s.Must(err)
		copyIn := func(file client.File) error {
			return s.Client.UpdateFiles(s.Ctx, old.ID, client.FileUpdate{Copy: []client.File{file}})
		}
		refused := func(s scenes.Scene, feature string, err error) {
			assert.Equal(s.T, http.StatusNotImplemented, client.StatusOf(err), feature)
			assert.ErrorContains(s.T, err, "too old for "+feature)
		}
		refusesAllButBlobs := func(s scenes.Scene) {
			refused(s, "owner", copyIn(client.File{Path: "refused", Owner: client.OwnerUser}))
			refused(s, "archives", s.Client.UploadArchive(s.Ctx, old.ID, "refused", "", strings.NewReader("")))
			_, err := s.Client.DownloadArchive(s.Ctx, old.ID, "", false)
			refused(s, "archives", err)
			_, err = s.Client.ListFiles(s.Ctx, old.ID, client.ListRequest{Hidden: true})
			refused(s, "hidden", err)
			assert.Equal(s.T, "exited 0", s.Exec(old, "test ! -e refused").Verdict.String())
		}
		named := scenes.Environment(1)
		named.User = new("nobody")
		s.Put(2, named)

		s.Then("under the released driver", func(s scenes.Scene) {
			refused(s, "blobs", copyIn(client.File{Path: "refused", Blob: blob}))
			refusesAllButBlobs(s)
			s.Eventually(func(t *assert.CollectT) {
				environment, err := s.Client.Environment(s.Ctx, 2)
				require.NoError(t, err)
				require.Contains(t, environment.Pool.Problem, "runner_user")
			})
		})
		s.Then("under the new driver, with the released supervisor", func(s scenes.Scene) {
			checkout().installDriver(s, s.Nodes[0])
			refusesAllButBlobs(s)
			s.Must(copyIn(client.File{Path: "in", Blob: blob}))
			assert.Equal(s.T, "content", s.Exec(old, "cat in").Stdout)
			assert.Equal(s.T, "nobody", strings.TrimSpace(s.Exec(s.Claim(2), "id -un").Stdout))
		})
	})
}
