package slot

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"nereus/driver/internal/task"
)

// occupant names the one runner of an open slot that may have a sandbox.
type occupant struct {
	ordinal int
	id      string
}

const occupantFormat = "1 %d %s" // its version first

// Occupants is the folder that names each open slot's occupant, from before its sandbox starts until that is removed. A
// crash may leave the journal behind the node or ahead of it, and Nomad's handle names only the first runner.
//
// Each is the text of a symbolic link, which appears whole and needs no block on the disk. Nothing is synced, since a
// sandbox does not outlive a reboot.
type Occupants string

func (o Occupants) path(slotID string) string { return filepath.Join(string(o), slotID) }

// set fails if the slot has another occupant.
func (o Occupants) set(slotID string, runner occupant) error {
	if err := os.MkdirAll(string(o), 0o700); err != nil {
		return err
	}
	err := os.Symlink(fmt.Sprintf(occupantFormat, runner.ordinal, runner.id), o.path(slotID))
	if errors.Is(err, fs.ErrExist) {
		if present, _ := o.get(slotID); present == runner {
			return nil
		}
	}
	return err
}

func (o Occupants) get(slotID string) (runner occupant, found bool) {
	text, err := os.Readlink(o.path(slotID))
	if err == nil {
		_, err = fmt.Sscanf(text, occupantFormat, &runner.ordinal, &runner.id)
	}
	return runner, err == nil && task.ValidID(runner.id)
}

// clear leaves a failure for the next set to find.
func (o Occupants) clear(slotID string) { _ = os.Remove(o.path(slotID)) }

func (o Occupants) slotIDs() (ids []string) {
	entries, _ := os.ReadDir(string(o)) // missing until a slot has been open
	for _, entry := range entries {
		ids = append(ids, entry.Name())
	}
	return ids
}
