package engine

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAnEngineWhoseRootIsUnknownIsReported(t *testing.T) {
	rootOf := func(option string) (Account, error) {
		return findRoot(t.Context(), Info{RootDir: "/var/lib/docker", SecurityOptions: []string{option}})
	}
	root, problem := rootOf("name=apparmor")
	require.NoError(t, problem)
	require.Zero(t, root)
	_, problem = rootOf("name=rootless")
	require.EqualError(t, problem, "the engine is rootless")
	_, problem = rootOf("name=userns")
	require.ErrorContains(t, problem, "its folder /var/lib/docker does not say to whom")
}
