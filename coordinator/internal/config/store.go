package config

import (
	"os"
	"path/filepath"
	"strings"
	"time"
)

// Store says where blobs and snapshots are kept, how many and for how long.
type Store struct {
	Dir    string
	S3     string
	SizeMB int
	Expiry time.Duration

	SnapshotMB     int
	SnapshotExpiry time.Duration
}

// defaultStoreDir is empty for an account that has neither of the two folders.
func defaultStoreDir(variables map[string]string) string {
	if state, _, _ := strings.Cut(variables["STATE_DIRECTORY"], ":"); state != "" { // systemd lists them with colons
		return filepath.Join(state, "store")
	}
	if cache, err := os.UserCacheDir(); err == nil {
		return filepath.Join(cache, "nereus", "store")
	}
	return ""
}
