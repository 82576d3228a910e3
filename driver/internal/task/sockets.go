package task

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Sockets is the host folder that holds one folder for each runner, with the socket that its supervisor dials. What the runner's
// steps need lies beside that one, which the runner can read.
type Sockets string

const stepsSuffix = ".steps"

func (s Sockets) dir(id string) string { return filepath.Join(string(s), id) }

func (s Sockets) stepsDir(id string) string { return s.dir(id) + stepsSuffix }

// IDs returns the runners that have a folder.
func (s Sockets) IDs() (ids []string) {
	entries, _ := os.ReadDir(string(s)) // missing until the first runner
	for _, entry := range entries {
		ids = append(ids, strings.TrimSuffix(entry.Name(), stepsSuffix))
	}
	return slices.Compact(ids)
}

// Remove removes a runner's folders, if it has any.
func (s Sockets) Remove(id string) error {
	return errors.Join(os.RemoveAll(s.stepsDir(id)), os.RemoveAll(s.dir(id)))
}
