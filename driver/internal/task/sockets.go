package task

import (
	"os"
	"path/filepath"
)

// Sockets is the host folder that holds one folder for each runner, with the socket that its supervisor dials.
type Sockets string

func (s Sockets) dir(id string) string { return filepath.Join(string(s), id) }

// IDs returns the runners that have a folder.
func (s Sockets) IDs() (ids []string) {
	entries, _ := os.ReadDir(string(s)) // missing until the first runner
	for _, entry := range entries {
		ids = append(ids, entry.Name())
	}
	return ids
}

// Remove removes a runner's folder, if it has one.
func (s Sockets) Remove(id string) error { return os.RemoveAll(s.dir(id)) }
