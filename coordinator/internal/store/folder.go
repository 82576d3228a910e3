package store

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"nereus/shared/link"
)

// folder is a backend with a file for each key. The file's date is that of its last use.
type folder string

func (f folder) path(key string) string { return filepath.Join(string(f), key) }

func (f folder) adopt(_ context.Context, key string, draft *os.File, _ int64, _ link.Digest) error {
	parent := filepath.Dir(f.path(key))
	if err := errors.Join(draft.Sync(), os.MkdirAll(parent, 0o700)); err != nil {
		return err
	}
	if err := os.Rename(draft.Name(), f.path(key)); err != nil {
		return err
	}
	dir, err := os.Open(parent)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

func (f folder) open(_ context.Context, key string) (io.ReadCloser, int64, error) {
	file, err := os.Open(f.path(key))
	if err != nil {
		return nil, 0, err
	}
	info, err := file.Stat()
	if err != nil {
		return nil, 0, errors.Join(err, file.Close())
	}
	return file, info.Size(), nil
}

func (f folder) stat(_ context.Context, key string) (entry, error) {
	info, err := os.Stat(f.path(key))
	if err != nil {
		return entry{}, err
	}
	return entry{key, info.Size(), info.ModTime()}, nil
}

func (f folder) touch(_ context.Context, key string) error {
	return os.Chtimes(f.path(key), time.Time{}, time.Now())
}

func (f folder) remove(_ context.Context, key string) error { return os.Remove(f.path(key)) }

func (f folder) list(ctx context.Context, prefix string, visit func(entry)) error {
	return fs.WalkDir(os.DirFS(string(f)), filepath.Clean(prefix), func(key string, file fs.DirEntry, err error) error {
		if err == nil && !file.IsDir() {
			var found entry
			if found, err = f.stat(ctx, key); err == nil {
				visit(found)
			}
		}
		if errors.Is(err, fs.ErrNotExist) { // not made yet, or removed meanwhile
			return nil
		}
		return err
	})
}

// names reads the folder in parts, so that its memory does not grow with the folder.
func (f folder) names(_ context.Context, prefix, after string, n int) (first []string, err error) {
	dir, err := os.Open(f.path(prefix))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer dir.Close()
	for {
		part, err := dir.Readdirnames(n)
		if errors.Is(err, io.EOF) {
			return first, nil
		} else if err != nil {
			return nil, err
		}
		first = append(first, slices.DeleteFunc(part, func(name string) bool { return name <= after })...)
		slices.Sort(first)
		first = first[:min(len(first), n)]
	}
}
