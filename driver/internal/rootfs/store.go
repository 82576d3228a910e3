// Package rootfs makes the root file systems of direct sandboxes, with no call to Docker for each.
//
// A root is an overlay. Its lower layer is the root of the image's holder, an idle container through which Docker keeps
// the image mounted. Its upper layer lies on the slot's disk, a small file system whose size is the hard disk limit.
//
// All state is in one folder and in the kernel, so the next driver finds it wherever this one was killed:
//
//	images/<container>/image.json  what is known of the image; written last
//	images/<container>/digest      what snapshots know the image by
//	images/<container>/root        the holder's root, mounted again so that it outlasts Docker's restart
//	slots/<slot>/image             a link to the holder that the slot uses
//	slots/<slot>/disk.ext4         the slot's disk, a sparse file
//	slots/<slot>/disk/<sandbox>    the writable layer, on that disk, and which snapshot lies below it
//	slots/<slot>-step, -peer       the same but for the link, from the slot's first isolated step on
package rootfs

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/semaphore"

	"nereus/driver/internal/engine"
	"nereus/driver/internal/sandbox"
)

const (
	imagesDir = "images"
	slotsDir  = "slots"
	trialDir  = "trial"
	imageLink = "image"
)

// Config is what a store is made of.
type Config struct {
	// Dir is a folder of the store's own.
	Dir      string
	DriverID string
	Engine   *engine.Client
	// Supervisor returns the host path of the supervisor's file.
	Supervisor func() (string, error)
	Log        hclog.Logger
}

// Store has a node's holders and its slots' disks. It is safe for concurrent use.
type Store struct {
	config Config
	// trial makes the trials of Check take turns.
	trial       sync.Mutex
	trialPassed atomic.Bool
	// changingHolders is held for each call to Docker that makes, starts or removes a holder.
	changingHolders *semaphore.Weighted
	reviewNow       chan struct{}

	mu      sync.Mutex
	holders map[string]*holder // those that are not lost, by their image's id
	slots   map[string]*slot
	// hiddenLayers is why the latest holder's root could not be found on the node, if it could not.
	hiddenLayers error
}

// slot is what the sandboxes of one slot share.
type slot struct {
	dir    string
	holder *holder // guarded by Store.mu

	mu   sync.Mutex               // held while the disk is made, cleared or removed
	disk atomic.Pointer[slotDisk] // nil while it has none
}

// Open finds what an earlier driver has left. It does not call Docker.
func Open(config Config) *Store {
	s := &Store{
		config: config, changingHolders: semaphore.NewWeighted(1), reviewNow: make(chan struct{}, 1),
		holders: map[string]*holder{}, slots: map[string]*slot{},
	}
	byContainer := map[string]*holder{}
	for _, id := range s.list(imagesDir) {
		if h, err := loadHolder(s.path(imagesDir, id)); err == nil {
			s.holders[h.image.ID], byContainer[id] = h, h
		}
	}
	for _, id := range s.list(slotsDir) {
		found := &slot{dir: s.path(slotsDir, id)}
		target, _ := os.Readlink(filepath.Join(found.dir, imageLink))
		found.holder = byContainer[filepath.Base(target)]
		if disk, err := openDisk(found.dir); err == nil {
			found.disk.Store(disk)
		}
		s.slots[id] = found
	}
	_ = (&slot{dir: s.path(trialDir)}).remove() // the next trial says what is wrong with it
	return s
}

func (s *Store) path(parts ...string) string {
	return filepath.Join(s.config.Dir, filepath.Join(parts...))
}

func (s *Store) list(dir string) (names []string) {
	entries, _ := os.ReadDir(s.path(dir)) // it does not exist before its first use
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

// Check returns why this node cannot make roots, if it cannot. Until that has worked once, it tries one out.
func (s *Store) Check(info engine.Info) error {
	s.mu.Lock()
	hidden := s.hiddenLayers
	s.mu.Unlock()
	if hidden != nil {
		return fmt.Errorf("storage driver %s: %w", info.StorageDriver, hidden)
	}
	if s.trialPassed.Load() {
		return nil
	}
	if _, err := os.Stat(info.RootDir); err != nil {
		return fmt.Errorf("the driver cannot see Docker's files: %w", err)
	}
	s.trial.Lock()
	defer s.trial.Unlock()
	err := tryOut(&slot{dir: s.path(trialDir)})
	s.trialPassed.Store(err == nil)
	return err
}

func tryOut(trial *slot) error {
	const limit = 1 << 20
	overlay, err := trial.mountLayer("trial", limit, "/")
	if err == nil {
		err = overlay.Close()
	}
	return errors.Join(err, trial.remove())
}

// Slots returns the slots that have anything on the node.
func (s *Store) Slots() (ids []string) {
	for id := range s.allSlots() {
		ids = append(ids, sandbox.WithoutRole(id))
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

func (s *Store) allSlots() map[string]*slot {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.slots)
}

// ReleaseSlot removes a slot's disks, and ends its hold on its image. No sandbox may be in the slot. It is safe to repeat,
// and does not call Docker.
func (s *Store) ReleaseSlot(id string) (err error) {
	for _, role := range sandbox.Roles {
		err = errors.Join(err, s.release(role.ID(id)))
	}
	return errors.Join(err, s.release(id))
}

func (s *Store) release(id string) error {
	released := s.findSlot(id)
	if released == nil {
		return nil
	}
	if err := released.remove(); err != nil {
		return fmt.Errorf("release slot %s: %w", id, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.setHolder(released, nil)
	delete(s.slots, id)
	return nil
}

func (s *Store) findSlot(id string) *slot {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.slots[id]
}

func (s *Store) ensureSlot(id string) *slot {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.slots[id] == nil {
		s.slots[id] = &slot{dir: s.path(slotsDir, id)}
	}
	return s.slots[id]
}
