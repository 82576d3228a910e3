package image

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"nereus/driver/internal/config"
	"nereus/driver/internal/engine"
)

func TestPolicyOf(t *testing.T) {
	for _, tc := range []struct {
		task config.Task
		want Policy
	}{
		{config.Task{Image: "a:1"}, IfMissing},
		{config.Task{Image: "a"}, Preferably},
		{config.Task{Image: "host:5000/a:latest"}, Preferably},
		{config.Task{Image: "a:latest@sha256:" + strings.Repeat("0", 64)}, IfMissing},
		{config.Task{Image: "a:1", ForcePull: true}, Always},
		{config.Task{Image: "a", Runner: &config.Runner{}}, IfMissing},
		{config.Task{Image: "a", Runner: &config.Runner{}, ForcePull: true}, IfStale},
	} {
		require.Equal(t, tc.want, PolicyOf(tc.task), "%+v", tc.task)
	}
}

const dockerConfig = `{
	"auths": {"https://index.docker.io/v1/": {"auth": "aHViOmE6Yg=="}, "plain.test:5000": {"username": "u", "password": "p"}},
	"credHelpers": {"helped.test": "fake", "unknown.test": "fake"}
}`

const fakeHelper = `#!/bin/sh
[ "$(cat)" = helped.test ] || { echo credentials not found in native keychain; exit 1; }
echo '{"Username": "<token>", "Secret": "t"}'
`

func TestCredentials(t *testing.T) {
	dir := t.TempDir()
	node := config.RegistryAuth{Config: filepath.Join(dir, "config.json")}
	require.NoError(t, os.WriteFile(node.Config, []byte(dockerConfig), 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "docker-credential-fake"), []byte(fakeHelper), 0o700))
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	for name, want := range map[string]engine.Credentials{
		"python":            {Username: "hub", Password: "a:b"},
		"plain.test:5000/a": {Username: "u", Password: "p"},
		"plain.test/a":      {},
		"helped.test/a":     {IdentityToken: "t"},
		"unknown.test/a":    {},
	} {
		got, err := credentials(t.Context(), name, nil, node)
		require.NoError(t, err)
		require.Equal(t, want, got, name)
	}
	got, err := credentials(t.Context(), "python", &config.Auth{Username: "own"}, node)
	require.NoError(t, err)
	require.Equal(t, engine.Credentials{Username: "own"}, got)
}

func TestLayerProgress(t *testing.T) {
	layers := layerProgress{}
	downloading := engine.Progress{Layer: "b", Status: "Downloading"}
	downloading.Bytes.Current, downloading.Bytes.Total = 1_500_000, 4_000_000
	for _, line := range []engine.Progress{{Layer: "1", Status: "Pulling from a"}, {Layer: "a", Status: "Already exists"}, downloading} {
		layers.note(line)
	}
	require.Equal(t, "1 of 2 layers, 1.5 of 4.0 MB", layers.String())
}

func TestOnlyAChangedLineIsProgress(t *testing.T) {
	heard := lastLines{}
	isNews := func(layer, status string, bytes int64) bool {
		line := engine.Progress{Layer: layer, Status: status}
		line.Bytes.Current = bytes
		return heard.isNews(line)
	}
	require.True(t, isNews("a", "Downloading", 100))
	require.True(t, isNews("b", "Downloading", 100))
	require.False(t, isNews("a", "Downloading", 100))
	require.False(t, isNews("b", "Downloading", 100))
	require.True(t, isNews("a", "Downloading", 101))
	require.True(t, isNews("a", "Downloading", 5), "a second attempt begins at the start")
	require.True(t, isNews("a", "Download complete", 0))
}

func FuzzLookUp(f *testing.F) {
	f.Add([]byte(dockerConfig))
	f.Add([]byte(`{"auths": {"docker.io": {"auth": "%"}}}`))
	f.Fuzz(func(t *testing.T, content []byte) {
		if who, _, err := lookUp(content, hubHost); err != nil {
			require.Zero(t, who)
		}
	})
}
