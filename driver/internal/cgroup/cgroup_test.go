package cgroup

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
)

// The kernel's own files are read by e2e/recovery and by `make test-cgroup2`.

func TestNamesAndFolders(t *testing.T) {
	for _, tc := range []struct {
		unified, systemd bool
		parent, dir      string
	}{
		{false, false, "/nereus_0123456789ab/1_a_b", "memory/nereus_0123456789ab/1_a_b"},
		{true, false, "/nereus_0123456789ab/1_a_b", "nereus_0123456789ab/1_a_b"},
		{false, true, "nereus_0123456789ab-1_a_b.slice", "memory/nereus_0123456789ab.slice/nereus_0123456789ab-1_a_b.slice"},
		{true, true, "nereus_0123456789ab-1_a_b.slice", "nereus_0123456789ab.slice/nereus_0123456789ab-1_a_b.slice"},
	} {
		mount := t.TempDir()
		if tc.unified {
			require.NoError(t, os.WriteFile(filepath.Join(mount, "cgroup.controllers"), nil, 0o600))
		}
		require.NoError(t, os.MkdirAll(filepath.Join(mount, tc.dir), 0o700))
		tree := NewTree(mount, "0123456789abcdef", tc.systemd)
		require.Equal(t, tc.parent, tree.Group("1-a-b").Parent())
		require.Equal(t, []string{"1-a-b"}, tree.Tasks())
	}
}

func TestEachKindOfSandboxListsOnlyItsOwnGroups(t *testing.T) {
	mount := t.TempDir()
	docker, direct := NewTree(mount, "driver", false), NewDirectTree(mount, "driver")
	for _, group := range []*Group{docker.Group("1-a"), direct.Group("1-b")} {
		require.NoError(t, os.MkdirAll(filepath.Join(mount, "memory", group.Parent()), 0o700))
	}
	require.Equal(t, []string{"1-a"}, docker.Tasks())
	require.Equal(t, []string{"1-b"}, direct.Tasks())
}

func TestUsageUnderV2(t *testing.T) {
	mount := t.TempDir()
	dir := filepath.Join(mount, "nereus_driver/direct_task")
	require.NoError(t, errors.Join(
		os.MkdirAll(dir, 0o700), os.WriteFile(filepath.Join(mount, "cgroup.controllers"), nil, 0o600),
		os.WriteFile(filepath.Join(dir, "cpu.stat"), []byte("usage_usec 5\nuser_usec 3\nsystem_usec 2\nnr_throttled 7\nthrottled_usec 9\n"), 0o600),
		os.WriteFile(filepath.Join(dir, "memory.stat"), []byte("anon 4096\nfile_mapped 1\nfile 8192\n"), 0o600),
		os.WriteFile(filepath.Join(dir, "memory.current"), []byte("16384\n"), 0o600),
	))
	want := Usage{CPU: 5000, UserCPU: 3000, SystemCPU: 2000, Throttled: 9000, ThrottledPeriods: 7, Memory: 16384, RSS: 4096, Cache: 8192}
	require.Equal(t, want, NewDirectTree(mount, "driver").Group("task").Usage())
}

func TestAMeterWithoutACgroupKnowsThatItIsBlind(t *testing.T) {
	meter := NewTree(t.TempDir(), "driver", false).Group("task").Meter(2)
	defer meter.Close()
	meter.Follow("container", os.Getpid())
	require.Equal(t, Memory{Kills: 2}, meter.Read())
}

func FuzzField(f *testing.F) {
	f.Add([]byte("oom_kill_disable 0\nunder_oom 0\n"), uint64(1))
	f.Add([]byte("low 0\nhigh 0\nmax 35\noom 1\n"), uint64(7))
	f.Fuzz(func(t *testing.T, other []byte, kills uint64) {
		field(other, "oom_kill")
		got, found := field(append([]byte("oom_kill_disable 9\noom_kill "+strconv.FormatUint(kills, 10)+"\n"), other...), "oom_kill")
		require.True(t, found)
		require.Equal(t, kills, got)
	})
}
