package snapshots

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/google/uuid"

	"nereus/driver/internal/layer"
	"nereus/shared/link"
	"nereus/shared/wire"
)

// What a spooled snapshot's folder holds.
const (
	contentFile = "content"
	recordFile  = "snapshot.json"
)

// Spool has the snapshots that ended runners have left, until a coordinator has stored them. They outlast a reboot, and need
// nothing of the journal.
type Spool struct {
	config Config
	node   *Node
	dir    string

	mu      sync.Mutex
	line    []*spooled // the next to be collected first
	packing int
	used    int64 // also by those that are being packed
}

type spooled struct {
	Spool  link.Spool  `json:"spool"`
	Packed link.Packed `json:"packed"`
	// collecting says that a coordinator has it in hand.
	collecting bool
}

func openSpool(config Config, node *Node) *Spool {
	s := &Spool{config: config, node: node, dir: filepath.Join(config.Dir, "spool", formatDir)}
	for _, name := range namesIn(s.dir) {
		var found spooled
		text, err := os.ReadFile(filepath.Join(s.dir, name, recordFile))
		if strings.HasPrefix(name, unfinished) {
			_ = os.RemoveAll(filepath.Join(s.dir, name)) // or else the next driver does
		} else if err == nil && json.Unmarshal(text, &found) == nil && found.Spool.Runner.ID == name {
			s.line, s.used = append(s.line, &found), s.used+found.Packed.Size
		}
	}
	return s
}

// Count returns how many snapshots wait or are being packed, so that an operator sees when a drained node may go.
func (s *Spool) Count() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.line) + s.packing
}

// Has says whether a runner's snapshot waits.
func (s *Spool) Has(runnerID string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.ContainsFunc(s.line, func(other *spooled) bool { return other.Spool.Runner.ID == runnerID })
}

// Put packs the files of a runner that has ended, and returns once they are on the disk.
func (s *Spool) Put(ctx context.Context, runner link.Task, pack Packer) error {
	item := &spooled{Spool: link.Spool{ID: uuid.NewString(), Runner: runner}, Packed: packedOf(runner, 0)}
	s.mu.Lock()
	s.packing++
	s.mu.Unlock()
	s.config.SpoolChanged()
	err := s.write(ctx, item, pack)
	s.mu.Lock()
	if s.packing--; err == nil {
		s.line = append(s.line, item)
	} else {
		s.used -= item.Packed.Size
	}
	s.mu.Unlock()
	s.config.SpoolChanged()
	return classify(err)
}

func (s *Spool) write(ctx context.Context, item *spooled, pack Packer) error {
	dir, err := newUnfinished(s.dir)
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	err = writeSynced(filepath.Join(dir, contentFile), func(file *os.File) (err error) {
		compressed := func(ctx context.Context, content io.Writer) (bytes int64, _ error) {
			err := layer.Compress(content, func(w io.Writer) (err error) {
				bytes, err = pack(ctx, w)
				return err
			})
			return bytes, err
		}
		item.Packed.Bytes, err = s.node.pack(ctx, compressed, &spoolWriter{s, item, diskWriter{file, s.node.Cache}})
		return err
	})
	if err != nil {
		return err
	}
	err = writeSynced(filepath.Join(dir, recordFile), func(file *os.File) error { return json.NewEncoder(file).Encode(item) })
	if err := errors.Join(err, syncDirs(dir)); err != nil {
		return err
	}
	if err := os.Rename(dir, s.path(item)); err != nil {
		return err
	}
	// The first snapshot has made the folders above too.
	return syncDirs(s.dir, filepath.Dir(s.dir), s.config.Dir, filepath.Dir(s.config.Dir))
}

func (s *Spool) path(item *spooled) string { return filepath.Join(s.dir, item.Spool.Runner.ID) }

// spoolWriter counts a snapshot's content toward the spool's limit.
type spoolWriter struct {
	spool *Spool
	item  *spooled
	diskWriter
}

func (w *spoolWriter) Write(content []byte) (int, error) {
	s, size := w.spool, int64(len(content))
	s.mu.Lock()
	fits := s.used+size <= s.config.SpoolLimit
	if fits {
		s.used, w.item.Packed.Size = s.used+size, w.item.Packed.Size+size
	}
	s.mu.Unlock()
	if !fits {
		return 0, fmt.Errorf("it does not fit into the node's snapshot_spool_mb of %d", s.config.SpoolLimit>>20)
	}
	return w.diskWriter.Write(content)
}

func writeSynced(path string, write func(*os.File) error) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := write(file); err != nil {
		return err
	}
	return file.Sync()
}

func syncDirs(paths ...string) error {
	for _, path := range paths {
		dir, err := os.Open(path)
		if err != nil {
			return err
		}
		if err := errors.Join(dir.Sync(), dir.Close()); err != nil {
			return err
		}
	}
	return nil
}

// Collect serves a link.Collect. It gives what has become of the snapshot to note, and deletes the snapshot after that.
func (s *Spool) Collect(conn *wire.Conn, note func(runnerID string, outcome link.FinalSnapshot)) error {
	if item := s.next(); item != nil {
		outcome, err := s.handOver(conn, item)
		if err != nil {
			s.putBack(item)
			return err
		}
		note(item.Spool.Runner.ID, outcome)
		s.Drop(item.Spool.Runner.ID)
		if outcome == Lost {
			return s.Collect(conn, note)
		}
	}
	return conn.Send(wire.Done{})
}

// Lost is the outcome for a snapshot that was spooled, and whose file is gone or no longer whole.
var Lost = link.FinalSnapshot{State: link.Missing, Problem: "it was lost from its node's disk"}

func (s *Spool) handOver(conn *wire.Conn, item *spooled) (outcome link.FinalSnapshot, _ error) {
	path := filepath.Join(s.path(item), contentFile)
	if info, err := os.Stat(path); errors.Is(err, os.ErrNotExist) || err == nil && info.Size() != item.Packed.Size {
		return Lost, nil
	}
	content, err := os.Open(path)
	if err != nil {
		return outcome, err
	}
	defer content.Close()
	// A coordinator whose store fails stops reading. Only a read shows that, and a write would wait for a minute.
	var collected link.Collected
	answered := make(chan error, 1)
	go func() {
		var err error
		if collected, err = wire.Expect[link.Collected](conn); err != nil {
			_ = conn.Close()
		}
		answered <- err
	}()
	if err := conn.Send(item.Spool); err != nil {
		return outcome, err
	}
	if _, err := io.Copy(&dataWriter{conn: conn}, content); err != nil {
		return outcome, err
	}
	if err := conn.Send(item.Packed); err != nil {
		return outcome, err
	}
	if err = <-answered; collected.ID == "" {
		return link.FinalSnapshot{State: link.Missing, Problem: collected.Problem}, err
	}
	return link.FinalSnapshot{State: link.Stored, ID: collected.ID}, err
}

func (s *Spool) next() *spooled {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, item := range s.line {
		if !item.collecting {
			item.collecting = true
			return item
		}
	}
	return nil
}

func (s *Spool) putBack(item *spooled) {
	s.mu.Lock()
	defer s.mu.Unlock()
	item.collecting = false
	s.line = append(slices.DeleteFunc(s.line, func(other *spooled) bool { return other == item }), item)
}

// Drop deletes a runner's snapshot, if the spool has it.
func (s *Spool) Drop(runnerID string) {
	aside, _ := setAside(filepath.Join(s.dir, runnerID), s.dir) // otherwise the next driver finds it again
	_ = os.RemoveAll(aside)
	s.mu.Lock()
	if i := slices.IndexFunc(s.line, func(item *spooled) bool { return item.Spool.Runner.ID == runnerID }); i >= 0 {
		s.used -= s.line[i].Packed.Size
		s.line = slices.Delete(s.line, i, i+1)
	}
	s.mu.Unlock()
	s.config.SpoolChanged()
}
