package runner

import (
	"testing"

	"github.com/stretchr/testify/require"

	"nereus/shared/wire"
)

// copyIn begins an update, and sends it that much content.
func (s *scene) copyIn(size int, first ...wire.Message) (client, supervisor *wire.Conn) {
	client = s.request(wire.Update{})
	supervisor, _ = serveNext[wire.Update](s)
	require.NoError(s, client.Queue(first...))
	client.QueueData(make([]byte, size))
	require.NoError(s, client.Flush())
	return client, supervisor
}

func (s *scene) expectContent(supervisor *wire.Conn) {
	frame, err := supervisor.Receive()
	require.NoError(s, err)
	require.Equal(s, wire.KindData, frame.Kind)
}

func TestCopiesAreRefusedOnlyWhileThereIsNoRoom(t *testing.T) {
	s := newScene(t)
	fill := func() {
		s.diskUsed.Store(diskLimit + 1000)
		s.runner.disk.SetOverLimit(true)
	}
	fill()
	client, _ := s.copyIn(1)
	require.Equal(t, wire.TooLarge, s.failure(client))

	s.diskUsed.Store(0)
	_, supervisor := s.copyIn(1)
	s.expectContent(supervisor)

	fill()
	_, supervisor = s.copyIn(1, wire.Delete{Path: "big"})
	expect[wire.Delete](s, supervisor)
	s.diskUsed.Store(0)
	s.expectContent(supervisor)
}

func TestACopyUnderWayTakesNoRunnerOverItsLimit(t *testing.T) {
	s := newScene(t)
	measure := func(used int64) int64 {
		s.diskUsed.Store(used)
		size, err := s.runner.disk.Measure(t.Context())
		require.NoError(t, err)
		return size
	}
	client, supervisor := s.copyIn(1000)
	s.expectContent(supervisor)
	require.EqualValues(t, diskLimit, measure(diskLimit+1000))
	require.EqualValues(t, diskLimit+1001, measure(diskLimit+1001), "a program has written the rest")

	s.send(supervisor, wire.Updated{})
	expect[wire.Updated](s, client)
	_, err := client.Receive()
	require.Error(t, err, "the operation has ended")
	require.EqualValues(t, diskLimit+1000, measure(diskLimit+1000), "it has replaced nothing")
}
