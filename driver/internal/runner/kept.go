package runner

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"

	"nereus/driver/internal/disk"
	"nereus/shared/link"
	"nereus/shared/wire"
)

// keptMode is that of a copy, since a kept file may be mounted as one.
const keptMode = 0o744

var errTooMuchKept = fmt.Errorf("the stdout that is kept for a runner's later steps passed %d MiB", link.MaxKeptStdout>>20)

// keptOutputs is the stdout that the node keeps for a runner's later steps. It is out of the runner's reach, and outlives the driver.
type keptOutputs struct {
	dir   string
	quota disk.Quota // may be nil
	size  atomic.Int64
}

// newKeptOutputs counts what an earlier driver has kept, if there was one.
func newKeptOutputs(config Config) *keptOutputs {
	k := &keptOutputs{dir: filepath.Join(config.StepsDir, "stdout"), quota: config.Quota}
	if config.Entry.Task().State == link.Claimed {
		entries, _ := os.ReadDir(k.dir) // mostly there is none
		for _, entry := range entries {
			if info, err := entry.Info(); err == nil {
				k.size.Add(info.Size())
			}
		}
	}
	return k
}

func (k *keptOutputs) path(id string) string {
	return filepath.Join(k.dir, fmt.Sprintf("%x", sha256.Sum256([]byte(id))))
}

// keptFile takes one execution's stdout. It has one writer at a time.
type keptFile struct {
	all  *keptOutputs
	file *os.File
	size int64
}

// open returns the file to which an execution's stdout is written.
func (k *keptOutputs) open(id string, create bool) (*keptFile, error) {
	flags := os.O_WRONLY
	if create {
		flags |= os.O_CREATE
	}
	if err := os.MkdirAll(k.dir, 0o700); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(k.path(id), flags, keptMode)
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err = errors.Join(err, file.Chmod(keptMode)); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &keptFile{k, file, info.Size()}, nil
}

func (f *keptFile) writeAt(data []byte, offset int64) error {
	if quota := f.all.quota; quota != nil {
		if room, _ := quota.NodeRoom(); room < 0 {
			return errors.New("the node's disk has no room to keep its stdout")
		}
	}
	growth := min(max(offset+int64(len(data))-f.size, 0), link.MaxKeptStdout+1)
	if f.all.size.Add(growth) > link.MaxKeptStdout {
		f.all.size.Add(-growth)
		return errTooMuchKept
	}
	f.size += growth
	_, err := f.file.WriteAt(data, offset)
	return err
}

// read opens a kept stdout.
func (k *keptOutputs) read(id string) (*os.File, error) {
	file, err := os.Open(k.path(id))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, wire.Failf(wire.TooLarge, "stdoutOf: the node has not kept that stdout: it keeps %d MiB for a runner, if its disk has room",
			link.MaxKeptStdout>>20)
	}
	return file, err
}

func (k *keptOutputs) drop(id string) {
	if info, err := os.Stat(k.path(id)); err == nil && os.Remove(k.path(id)) == nil {
		k.size.Add(-info.Size())
	}
}

func (r *Runner) dropStdout(client *wire.Conn, request link.DropStdout) error {
	for _, id := range request.IDs {
		r.kept.drop(id)
	}
	return client.Send(wire.Done{})
}

// stdoutTap carries out wire.Attach.KeepStdout for one attachment.
type stdoutTap struct {
	all     *keptOutputs
	request wire.Attach
	file    *keptFile // nil if it is not kept, or no longer
}

// tap begins to keep an execution's stdout, or carries on with that. Close it.
func (k *keptOutputs) tap(request wire.Attach) *stdoutTap {
	t := &stdoutTap{all: k, request: request}
	if request.KeepStdout > 0 {
		var err error
		if t.file, err = k.open(request.ID, request.From.Stdout == 0); err != nil {
			k.drop(request.ID) // a part must not pass for the whole
		}
	}
	return t
}

// take sees each frame of the supervisor's. If the client is to get only the last byte of it, take sends that, and the error is
// errDealtWith.
func (t *stdoutTap) take(frame wire.Frame, client *wire.Conn) error {
	if t.request.KeepStdout <= 0 {
		return nil
	}
	chunk, err := wire.DecodeChunk(frame)
	if err != nil || chunk.Stream != wire.Stdout {
		return nil // it is a frame of another kind
	}
	if t.file != nil && t.file.writeAt(chunk.Data, chunk.Offset) != nil {
		t.close()
		t.all.drop(t.request.ID)
	}
	if chunk.Offset < t.request.KeepStdout {
		return nil
	}
	last := len(chunk.Data) - 1
	client.QueueChunk(wire.Chunk{Stream: wire.Stdout, Offset: chunk.Offset + int64(last), Data: chunk.Data[last:]})
	if err := client.Flush(); err != nil {
		return err
	}
	return errDealtWith
}

func (t *stdoutTap) close() {
	if t.file != nil {
		closeAll(t.file.file)
		t.file = nil
	}
}
