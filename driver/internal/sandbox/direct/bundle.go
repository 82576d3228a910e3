package direct

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"nereus/driver/internal/process"
	"nereus/shared/link"
)

// What a bundle holds, beside the files that the runner mounts.
const (
	recordFile = "sandbox.json"
	configFile = "config.json"
	// pidFile is written by the runtime once the container runs.
	pidFile = "pid"
	logFile = "log"
	// Only the runtime sees something mounted at these two.
	rootDir, networkDir = "root", "network"
)

// bundles is the folder with the sandboxes' bundles and the runtime's state. It is a tmpfs: all that is meaningless after
// a reboot, and on a disk each start would wait for the journal's writes.
type bundles string

func (b bundles) stateRoot() string { return filepath.Join(string(b), "state") }

func (b bundles) sandboxes() string { return filepath.Join(string(b), "sandboxes") }

func (b bundles) of(id string) bundle {
	return bundle{dir: filepath.Join(b.sandboxes(), id), stateDir: filepath.Join(b.stateRoot(), id)}
}

func (b bundles) ids() (ids []string) {
	entries, _ := os.ReadDir(b.sandboxes()) // missing until it is mounted
	for _, entry := range entries {
		ids = append(ids, entry.Name())
	}
	return ids
}

func (b bundles) mount() error {
	if err := os.MkdirAll(string(b), 0o700); err != nil {
		return err
	}
	mounted, err := mountinfo.Mounted(string(b))
	if err == nil && !mounted {
		err = unix.Mount("nereus", string(b), "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=700")
	}
	if err != nil {
		return fmt.Errorf("mount a tmpfs at %s: %w", b, err)
	}
	return errors.Join(os.MkdirAll(b.sandboxes(), 0o700), os.MkdirAll(b.stateRoot(), 0o700))
}

func (b bundles) unmountIfEmpty() {
	if len(b.ids()) == 0 {
		_ = unix.Unmount(string(b), unix.MNT_DETACH) // fails if it was never mounted
	}
}

// bundle is one sandbox's folder.
type bundle struct {
	dir string
	// stateDir is the runtime's own.
	stateDir string
}

func (b bundle) path(name string) string { return filepath.Join(b.dir, name) }

// recordVersion is the format of record. Fields may be added within it.
const recordVersion = 1

// record is what a later driver needs of a sandbox and may not find in the journal.
type record struct {
	Version int    `json:"version"`
	Slot    string `json:"slot"`
	// Runtime is the only program that understands its state.
	Runtime ociRuntime  `json:"runtime"`
	ImageID string      `json:"imageId"`
	Ports   []link.Port `json:"ports,omitempty"`
}

func (b bundle) record() (stored record, err error) {
	if err = readJSON(b.path(recordFile), &stored); err == nil && stored.Version != recordVersion {
		err = fmt.Errorf("%s has version %d, and this driver reads version %d", b.path(recordFile), stored.Version, recordVersion)
	}
	return stored, err
}

func (b bundle) exists() bool {
	_, err := os.Stat(b.dir)
	return !errors.Is(err, fs.ErrNotExist)
}

func (b bundle) remove() error {
	if err := os.RemoveAll(b.stateDir); err != nil {
		return err
	}
	return os.RemoveAll(b.dir)
}

// A runtime outlives a driver that is killed. It forks and leaves its session, and until the container is in its cgroup
// nothing else ties those processes to the sandbox. So each inherits a locked file of the bundle as this descriptor. The
// runtime closes it for the container's program.
const markDescriptor = 3

func (b bundle) markRuntime() (*os.File, error) { return b.lock(unix.LOCK_SH) }

// runtimeAtWork says whether a process of a runtime still has the mark.
func (b bundle) runtimeAtWork() bool {
	mark, err := b.lock(unix.LOCK_EX | unix.LOCK_NB)
	if err == nil {
		_ = unix.Flock(int(mark.Fd()), unix.LOCK_UN) // a fork for another sandbox may have a copy for a moment
		_ = mark.Close()
	}
	return err != nil && !errors.Is(err, fs.ErrNotExist)
}

func (b bundle) lock(how int) (*os.File, error) {
	mark, err := os.Open(b.path(recordFile))
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(mark.Fd()), how); err != nil {
		_ = mark.Close()
		return nil, err
	}
	return mark, nil
}

// killRuntime kills the processes that have the mark. It looks at every process of the node.
func (b bundle) killRuntime() {
	mark, err := os.Stat(b.path(recordFile))
	if err != nil {
		return
	}
	entries, _ := os.ReadDir("/proc") // the caller tries again
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		marked := func() bool {
			// The link first: a stranger's file may be on a server that does not answer.
			link := fmt.Sprintf("/proc/%d/fd/%d", pid, markDescriptor)
			if target, _ := os.Readlink(link); filepath.Base(target) != recordFile {
				return false
			}
			held, err := os.Stat(link)
			return err == nil && os.SameFile(held, mark) && isLocked(pid)
		}
		if err == nil && pid != os.Getpid() && marked() {
			process.Kill(pid, marked)
		}
	}
}

// isLocked tells the mark from the same file in the hands of someone who only reads it.
func isLocked(pid int) bool {
	info, _ := os.ReadFile(fmt.Sprintf("/proc/%d/fdinfo/%d", pid, markDescriptor))
	return bytes.Contains(info, []byte("FLOCK"))
}

func readJSON[T any](path string, into *T) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return json.Unmarshal(text, into)
}

func writeJSON[T any](path string, value T) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return os.WriteFile(path, text, 0o600)
}
