package image

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/moby/sys/atomicwriter"
)

const (
	ledgerFile   = "pulled-images.json"
	ledgerFormat = 1
)

// storedLedger is the content of ledgerFile.
type storedLedger struct {
	Format int `json:"format"`
	// Images has, by id, the names under which each was pulled.
	Images map[string][]string `json:"images"`
}

// ledger knows which images the driver has brought onto the node. Whatever it lacks is never removed, so it may forget.
type ledger struct {
	path string // empty if the file is a later release's
	log  hclog.Logger

	mu    sync.Mutex
	names map[string][]string // by id
	// handedOut is when a start last got an image. Like all times, it is not stored: the delay begins anew with each driver.
	handedOut map[string]time.Time
}

func openLedger(path string, log hclog.Logger) *ledger {
	l := &ledger{path: path, log: log, names: map[string][]string{}, handedOut: map[string]time.Time{}}
	var stored storedLedger
	content, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(content, &stored)
	}
	if stored.Format > ledgerFormat {
		l.path, err = "", fmt.Errorf("it has the format %d, and this release reads up to %d", stored.Format, ledgerFormat)
	}
	if err == nil {
		maps.Copy(l.names, stored.Images)
	} else if !errors.Is(err, fs.ErrNotExist) {
		log.Warn("images that were pulled earlier will not be removed", "file", path, "error", err)
	}
	return l
}

// notePull records a name of an image. One that the node had before is the driver's only if an earlier pull brought it.
func (l *ledger) notePull(id, name string, hadBefore bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if names, own := l.names[id]; (own || !hadBefore) && !slices.Contains(names, name) {
		l.names[id] = slices.Concat(names, []string{name})
		l.save()
	}
}

func (l *ledger) noteHandedOut(id string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, own := l.names[id]; own {
		l.handedOut[id] = time.Now()
	}
}

func (l *ledger) forget(id string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, own := l.names[id]; own {
		delete(l.names, id)
		delete(l.handedOut, id)
		l.save()
	}
}

func (l *ledger) ids() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Sorted(maps.Keys(l.names))
}

// entry has no names if the image is not the driver's.
func (l *ledger) entry(id string) (names []string, handedOut time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.names[id], l.handedOut[id]
}

// save needs mu.
func (l *ledger) save() {
	if l.path == "" {
		return
	}
	content, _ := json.Marshal(storedLedger{ledgerFormat, l.names}) // texts always encode
	if err := atomicwriter.WriteFile(l.path, content, 0o600); err != nil {
		l.log.Warn("cannot record which images were pulled", "error", err)
	}
}
