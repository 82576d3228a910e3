package journal

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"

	"nereus/driver/internal/config"
	"nereus/driver/internal/spec"
	"nereus/shared/link"
	"nereus/shared/verdict"
	"nereus/shared/wire"
)

type owner struct{ contents Contents }

func (o owner) Contents() Contents { return o.contents }
func (owner) JournalChanged()      {}

func open(dir string, memory Contents) (*Journal, Contents) {
	j, contents := Open(dir, hclog.NewNullLogger())
	j.Start(owner{memory})
	return j, contents
}

func reopened(t *testing.T, dir string) Contents {
	j, contents := open(dir, Contents{})
	defer j.Close()
	require.NoError(t, j.Damage())
	return contents
}

func task(id string) *Task { return &Task{Task: link.Task{ID: id, State: link.Idle}} }

// format1 is what testdata/format1.db.gz holds. That file is never made anew: nodes have files like it.
func format1() Contents {
	at := time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)
	stopped, exited := verdict.New(verdict.Stopped, verdict.FromDriver, at, "asked"), verdict.New(verdict.Exited, verdict.FromSupervisor, at, "seen")
	exited.ExitCode = new(3)
	return Contents{
		Tasks: []*Task{{
			Task: link.Task{
				ID: "1-claimed", Revision: 7, State: link.Claimed, Name: "runner", AllocID: "alloc", JobID: "job", Namespace: "default",
				NodeID: "node", NodeName: "one", Image: "python", Created: at, Started: at, Runner: true, Environment: 1,
				Ports: []link.Port{{Exposed: 80, HostAddress: "127.0.0.1:20000"}},
				Lease: &link.Lease{
					ClaimID: "claim", Coordinator: "first", Inactivity: time.Minute, Labels: link.Labels{"course": "a"},
					Key: "key", Digest: "digest", Granted: at, LastActive: at, Confirmed: true,
				},
			},
			NomadID: "alloc/runner/1", ContainerID: "container", ImageID: "sha256:1", BootID: "boot", MemoryLimit: 1 << 26,
			DiskLimit: 1 << 30, Slice: true, Networked: true, JudgedKills: 2,
		}, {
			Task:      link.Task{ID: "plain", State: link.Ended, Created: at, Verdict: &stopped, Settled: true, NodeFault: true},
			StopAsked: at, Signalled: []int{1},
		}},
		Executions: []*Execution{{
			Execution: link.Execution{
				ID: "run", RunnerID: "1-claimed", Environment: 1, Digest: "digest", Summary: "exit 3", Phase: wire.Ended, Detached: true,
				Created: at, Started: at, Written: wire.Offsets{Stdout: 5}, Verdict: &exited, Usage: wire.Usage{Wall: time.Second},
			},
			Session: wire.Session{Coordinator: "first", ID: "session"}, SentKill: true, Cancel: &Cancel{Cause: "cause", Expected: true},
		}},
	}
}

func fixture(t *testing.T) (dir string, content []byte) {
	packed, err := os.ReadFile("testdata/format1.db.gz")
	require.NoError(t, err)
	reader, err := gzip.NewReader(bytes.NewReader(packed))
	require.NoError(t, err)
	content, err = io.ReadAll(reader)
	require.NoError(t, err)
	dir = t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, FileName), content, 0o600))
	return dir, content
}

func TestReadsFormat1(t *testing.T) {
	dir, _ := fixture(t)
	require.Equal(t, format1(), reopened(t, dir))
}

// slot1 is an open slot as nodes have it stored, less its empty fields. The names of spec.Task's fields are part of it.
const slot1 = `{"id":"7-slot","opened":"2026-01-01T12:00:00Z","refill":{"ID":"alloc/runner/1","Name":"runner","AllocID":"alloc",` +
	`"JobID":"job","Namespace":"default","NodeID":"node","NodeName":"one","AllocDir":"/alloc","Config":{"Image":"python",` +
	`"Labels":{"a":"b"},"Runtime":"runsc","PidsLimit":300,"Ulimit":{"nofile":"64"},"CPUHardLimit":true,` +
	`"Runner":{"Environment":7,"DiskLimitMB":100,"MemoryLimitMB":64}},` +
	`"Resources":{"MemoryMB":16,"MemoryMaxMB":64,"CPUShares":20,"NodeShare":0.5,"Cpuset":"0"}}}`

func TestReadsAnOpenSlotOfFormat1(t *testing.T) {
	var got Slot
	require.NoError(t, json.Unmarshal([]byte(slot1), &got))
	require.Equal(t, Slot{ID: "7-slot", Opened: time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC), Refill: spec.Task{
		ID: "alloc/runner/1", Name: "runner", AllocID: "alloc", JobID: "job", Namespace: "default", NodeID: "node", NodeName: "one",
		AllocDir: "/alloc", Resources: spec.Resources{MemoryMB: 16, MemoryMaxMB: 64, CPUShares: 20, NodeShare: 0.5, Cpuset: "0"},
		Config: config.Task{
			Image: "python", Labels: map[string]string{"a": "b"}, Runtime: "runsc", PidsLimit: 300, Ulimit: map[string]string{"nofile": "64"},
			CPUHardLimit: true, Runner: &config.Runner{Environment: 7, DiskLimitMB: 100, MemoryLimitMB: 64},
		},
	}}, got)
}

func TestKeepsWhatWasWritten(t *testing.T) {
	dir := t.TempDir()
	j, _ := open(dir, Contents{})
	run := &Execution{Execution: link.Execution{ID: "run", RunnerID: "kept"}}
	require.NoError(t, j.Write(PutTask(task("kept"))))
	require.NoError(t, j.Write(PutTask(task("deleted"))))
	j.Later(DeleteTask("deleted"))
	j.Later(PutExecution(run))
	j.Later(PutSlot(&Slot{ID: "open"}))
	require.NoError(t, j.Write(PutSlot(&Slot{ID: "kept"})))
	j.Later(DeleteSlot("kept"))
	j.Later(PutForgotten(link.Revisions{Task: 1, Execution: 2}))
	j.Close()
	require.Equal(t, Contents{[]*Task{task("kept")}, []*Execution{run}, []*Slot{{ID: "open"}}, link.Revisions{Task: 1, Execution: 2}}, reopened(t, dir))
	require.Error(t, j.Write(PutTask(task("late"))))
}

func commits(t require.TestingT, j *Journal) (id int) {
	require.NoError(t, j.file.db.View(func(tx *bolt.Tx) error { id = tx.ID(); return nil }))
	return id
}

func TestWritesLazyChangesUnasked(t *testing.T) {
	j, _ := open(t.TempDir(), Contents{})
	defer j.Close()
	first := commits(t, j)
	j.Later(PutTask(task("lazy")))
	require.Eventually(t, func() bool { return commits(t, j) > first }, time.Minute, 10*time.Millisecond)
}

func TestWritersShareACommit(t *testing.T) {
	const writers = 50
	j, _ := Open(t.TempDir(), hclog.NewNullLogger())
	first := commits(t, j)
	var writing sync.WaitGroup
	for i := range writers {
		writing.Go(func() { assert.NoError(t, j.Write(PutTask(task(fmt.Sprint(i))))) })
	}
	require.Eventually(t, func() bool {
		j.mu.Lock()
		defer j.mu.Unlock()
		return len(j.waiters) == writers
	}, time.Minute, time.Millisecond)
	j.Start(owner{})
	defer j.Close()
	writing.Wait()
	require.Equal(t, first+1, commits(t, j))
}

func TestSetsADamagedFileAside(t *testing.T) {
	for name, damage := range map[string]func([]byte) []byte{
		"emptied":          func([]byte) []byte { return nil },
		"overwritten":      func(b []byte) []byte { return bytes.Repeat([]byte("junk"), len(b)/4) },
		"cut short":        func(b []byte) []byte { return b[:2*pageSize] },
		"first meta page":  func(b []byte) []byte { b[64] ^= 1; return b },
		"second meta page": func(b []byte) []byte { b[pageSize+64] ^= 1; return b },
		"data pages":       func(b []byte) []byte { clear(b[2*pageSize:]); return b },
		"one record": func(b []byte) []byte {
			return bytes.ReplaceAll(b, []byte(`"state":"claimed"`), []byte(`"state":"idle"   `))
		},
		"a later format": func(b []byte) []byte { return bytes.ReplaceAll(b, []byte("format1"), []byte("format2")) },
	} {
		t.Run(name, func(t *testing.T) {
			dir, content := fixture(t)
			require.NoError(t, os.WriteFile(filepath.Join(dir, FileName), damage(content), 0o600))
			j, contents := open(dir, Contents{})
			require.ErrorIs(t, j.Damage(), errDamaged)
			require.Empty(t, contents)
			require.NoError(t, j.Write(PutTask(task("new"))))
			j.Close()
			require.FileExists(t, filepath.Join(dir, FileName+".damaged"))
			require.Equal(t, []*Task{task("new")}, reopened(t, dir).Tasks)
		})
	}
}

func TestRewritesAFileDamagedInUse(t *testing.T) {
	for name, damage := range map[string]func(string) error{
		"removed": os.Remove,
		"emptied": func(path string) error { return os.Truncate(path, 0) },
		"cut":     func(path string) error { return os.Truncate(path, 2*pageSize) },
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			j, _ := open(dir, Contents{Tasks: []*Task{task("earlier")}})
			require.NoError(t, j.Write(PutTask(task("earlier"))))
			require.NoError(t, damage(filepath.Join(dir, FileName)))
			require.NoError(t, j.Write(PutTask(task("later"))))
			j.Close()
			require.Equal(t, []*Task{task("earlier"), task("later")}, reopened(t, dir).Tasks)
		})
	}
}

func TestHoldsChangesUntilItCanWrite(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "missing")
	j, _ := open(dir, Contents{})
	require.Error(t, j.Write(PutTask(task("held"))))
	require.Error(t, j.Problem())
	require.NoError(t, os.Mkdir(dir, 0o700))
	require.Eventually(t, func() bool { return j.Problem() == nil }, time.Minute, 10*time.Millisecond)
	j.Close()
	require.Equal(t, []*Task{task("held")}, reopened(t, dir).Tasks)
}

func FuzzUnseal(f *testing.F) {
	sealed, err := seal(format1().Tasks[0])
	require.NoError(f, err)
	f.Add(sealed)
	f.Add([]byte{1})
	f.Fuzz(func(t *testing.T, sealed []byte) {
		if _, err := unseal[Task](sealed); err == nil {
			sealed = bytes.Clone(sealed)
			sealed[len(sealed)/2] ^= 1
			_, err = unseal[Task](sealed)
			require.Error(t, err, "a changed bit went unnoticed")
		}
	})
}
