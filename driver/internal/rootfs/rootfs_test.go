package rootfs

import (
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/moby/sys/mountinfo"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestPathsOf(t *testing.T) {
	node := []*mountinfo.Info{
		{Major: 8, Minor: 1, Root: "/", Mountpoint: "/"},
		{Major: 8, Minor: 2, Root: "/@docker", Mountpoint: "/var/lib/docker"},
		{Major: 8, Minor: 2, Root: "/@home", Mountpoint: "/home"},
		{Major: 0, Minor: 50, Root: "/", Mountpoint: "/var/lib/docker/rootfs/overlayfs/c"},
	}
	for _, tc := range []struct {
		name string
		root mountinfo.Info
		want []string
	}{
		{"an overlay", mountinfo.Info{Minor: 50, Root: "/"}, []string{"/var/lib/docker/rootfs/overlayfs/c"}},
		{"a subvolume", mountinfo.Info{Major: 8, Minor: 2, Root: "/@docker/btrfs/subvolumes/c"}, []string{"/var/lib/docker/btrfs/subvolumes/c"}},
		{"a folder that the node does not mount", mountinfo.Info{Major: 8, Minor: 2, Root: "/@dockerd/c"}, nil},
		{"an overlay in Docker's own namespace", mountinfo.Info{Minor: 51, Root: "/"}, nil},
	} {
		t.Run(tc.name, func(t *testing.T) { require.Equal(t, tc.want, pathsOf(&tc.root, node)) })
	}
}

func TestEmptyDirFollowsNoLinkAndKeepsToItsBudget(t *testing.T) {
	layer, outside := t.TempDir(), t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(outside, "kept"), nil, 0o600))
	require.NoError(t, os.MkdirAll(filepath.Join(layer, "a/b"), 0o700))
	for i := range 10 {
		require.NoError(t, os.Symlink(outside, filepath.Join(layer, "a/b", strconv.Itoa(i))))
	}
	require.ErrorIs(t, emptyDir(unix.AT_FDCWD, layer, new(11)), errTooLarge)
	require.NoError(t, emptyDir(unix.AT_FDCWD, layer, new(12)))
	require.NoError(t, os.Remove(layer), "it is empty")
	require.FileExists(t, filepath.Join(outside, "kept"))
}
