package fleet

import (
	"testing"

	"github.com/stretchr/testify/require"

	"nereus/shared/link"
)

func TestAForkTakesARunnerOfItsImage(t *testing.T) {
	s := newScene(t, Environment{ID: 1, PoolSize: 3})
	runners := s.fill(s.Step())
	fork := func(id string, image link.Digest) {
		s.Claim(Claim{ID: id, Environment: 1, From: "sha256:layer", Packed: link.Packed{Image: "then:1", ImageDigest: image}})
	}
	fork("in Docker's sandbox", "sha256:a")
	require.ErrorIs(t, one[Answer](s, s.Step()).Err, ErrCannotSnapshot)

	for i, image := range []link.Digest{"sha256:a", "sha256:b"} {
		direct := runners[i+1]
		direct.Revision, direct.Sandbox, direct.Image, direct.ImageDigest = 2, link.Direct, "now:1", image
		s.TaskReported("driver-a", direct)
	}
	fork("of neither image", "sha256:c")
	err := one[Answer](s, s.Step()).Err
	require.ErrorIs(t, err, ErrOtherImage)
	require.ErrorContains(t, err, "taken on then:1 (sha256:c), and environment 1 has now:1 (sha256:a)")

	fork("served", "sha256:b")
	fork("waits for the refill", "sha256:b")
	s.Claim(Claim{ID: "plain", Environment: 1})
	actions := s.Step()
	asks := only[Ask](actions)
	require.Empty(t, only[Answer](actions))
	require.Equal(t, []string{runners[2].ID, runners[0].ID}, []string{asks[0].TaskID, asks[1].TaskID})
	require.EqualValues(t, "sha256:layer", s.grant(asks[0]).Lease.From)
}

func TestAClaimWaitsOnlyIfSomeNodeCanDoWhatItAsks(t *testing.T) {
	for want, claim := range map[error]Claim{
		ErrCannotKeepAlive: {ID: "a", Environment: 1, KeepAlive: link.WhileExecuting},
		ErrCannotSnapshot:  {ID: "a", Environment: 1, SnapshotOnEnd: true},
	} {
		s := newScene(t, Environment{ID: 1, PoolSize: 1})
		runners := s.fill(s.Step())
		direct := link.Node{Sandbox: link.Direct}
		s.Linked(link.Peer{DriverID: "driver-a", Version: link.SnapshotsVersion - 1}, link.Snapshot{Node: direct, Tasks: runners})
		s.Linked(link.Peer{DriverID: "driver-b", Version: link.SnapshotsVersion - 1}, link.Snapshot{Node: direct})
		s.Claim(claim)
		require.ErrorIs(t, one[Answer](s, s.Step()).Err, want)

		s.Linked(link.Peer{DriverID: "driver-b", Version: link.SnapshotsVersion}, link.Snapshot{Node: direct})
		s.Claim(claim)
		actions := s.Step()
		require.Empty(t, only[Ask](actions))
		require.Empty(t, only[Answer](actions))
		require.Len(t, only[Dispatch](actions), 1, "the new slot may come to the other node")
		s.wait(s.settings.ClaimWait)
		require.ErrorIs(t, one[Answer](s, s.Step()).Err, want)
	}
}
