package direct

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Sandboxes need root, an engine and a runtime, so e2e/recovery tests them.

func TestFindRuntime(t *testing.T) {
	const runc = "runc version 1.1.5"
	for _, tc := range []struct {
		name, configured string
		versions         map[string]string
		want, failure    string
	}{
		{name: "crun comes first", versions: map[string]string{"crun": "crun version 1.8.1", "runc": runc}, want: "crun 1.8.1"},
		{name: "1.10 is after 1.8", versions: map[string]string{"crun": "crun version 1.10"}, want: "crun 1.10"},
		{name: "an old crun is passed over", versions: map[string]string{"crun": "crun version 0.17", "runc": runc}, want: "runc 1.1.5"},
		{name: "and named if it is all there is", versions: map[string]string{"crun": "crun version 1.7.2"}, failure: "needs 1.8 or later"},
		{name: "the operator's choice", configured: "runc", versions: map[string]string{"crun": "crun version 1.27", "runc": runc}, want: "runc 1.1.5"},
		{name: "has no substitute", configured: "crun", versions: map[string]string{"runc": runc}, failure: "runners.oci_runtime: "},
		{name: "another program", configured: "runsc", versions: map[string]string{"runsc": "runsc version 1"}, failure: "neither crun nor runc"},
		{name: "none", failure: "the node has no OCI runtime"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			dir := t.TempDir()
			t.Setenv("PATH", dir)
			for name, version := range tc.versions {
				require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\necho "+version), 0o700))
			}
			found, err := findRuntime(t.Context(), tc.configured)
			assert.Equal(t, tc.want, found.Title)
			if tc.want == "" {
				assert.ErrorContains(t, err, tc.failure)
			}
		})
	}
}
