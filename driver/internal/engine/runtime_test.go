package engine

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/docker/docker/api/types/system"
	"github.com/stretchr/testify/require"
)

func TestIdentifyRuntime(t *testing.T) {
	script := func(version string) string {
		path := filepath.Join(t.TempDir(), "wrapper")
		require.NoError(t, os.WriteFile(path, []byte("#!/bin/sh\necho "+version), 0o700))
		return path
	}
	const binary = "true" // stands for any program that is no script
	for _, tc := range []struct {
		config system.Runtime
		want   Runtime
	}{
		{system.Runtime{Path: "runc"}, Runtime{Name: "runc"}},
		{system.Runtime{Path: script("crun version 1.8")}, Runtime{Name: "other"}},
		{system.Runtime{Path: script("runsc version 1")}, Runtime{Name: "boxed", GVisor: true}},
		{system.Runtime{Type: "io.containerd.runsc.v1"}, Runtime{Name: "shim", GVisor: true}},
		{system.Runtime{Path: binary}, Runtime{Name: "runsc", GVisor: true, LacksHostSockets: true}},
		{system.Runtime{Path: binary, Args: []string{"--host-uds=create"}}, Runtime{Name: "runsc", GVisor: true, LacksHostSockets: true}},
		{system.Runtime{Path: binary, Args: []string{HostSocketFlag}}, Runtime{Name: "runsc", GVisor: true}},
		{system.Runtime{Path: binary, Args: []string{"-host-uds", "all"}}, Runtime{Name: "gvisor", GVisor: true}},
	} {
		require.Equal(t, tc.want, identifyRuntime(t.Context(), tc.want.Name, tc.config), "%+v", tc.config)
	}
}

func TestRuntimeInEffect(t *testing.T) {
	boxed := Runtime{Name: "boxed", GVisor: true}
	info := Info{DefaultRuntime: "boxed", Runtimes: map[string]Runtime{"boxed": boxed, "runc": {Name: "runc"}}}
	require.Equal(t, boxed, info.Runtime(""))
	require.Equal(t, Runtime{Name: "runc"}, info.Runtime("runc"))
	require.Equal(t, Runtime{Name: "io.containerd.runsc.v1", GVisor: true}, info.Runtime("io.containerd.runsc.v1"))
}
