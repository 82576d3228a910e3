package store

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/require"

	"nereus/shared/link"
)

func TestUsageHasWhatOthersStoredAndIsUnknownWithoutACount(t *testing.T) {
	const size = 10_000
	dir := t.TempDir()
	require.NoError(t, open(t, Options{Dir: dir}).tryPut(size))
	usage, known := open(t, Options{Dir: dir}).Usage(t.Context())
	require.True(t, known)
	require.Equal(t, Usage{storeSize, size, map[string]int64{link.DefaultCaller: size}}, usage)

	noFolder := filepath.Join(dir, "file")
	require.NoError(t, os.WriteFile(noFolder, nil, 0o600))
	usage, known = open(t, Options{Dir: noFolder}).Usage(t.Context())
	require.False(t, known)
	require.Equal(t, Usage{Size: storeSize}, usage)
}

func TestAFailedCountNamesAnothersEntryOnlyInTheLog(t *testing.T) {
	dir := t.TempDir()
	loop := filepath.Join(dir, blobsPrefix, "stranger", "loop")
	require.NoError(t, os.MkdirAll(filepath.Dir(loop), 0o700))
	require.NoError(t, os.Symlink(loop, loop))
	var log strings.Builder
	err := open(t, Options{Dir: dir, Log: hclog.New(&hclog.LoggerOptions{Output: &log})}).tryPut(1)
	require.ErrorIs(t, err, ErrUnavailable)
	require.NotContains(t, err.Error(), "stranger")
	require.Contains(t, log.String(), "stranger/loop")
}
