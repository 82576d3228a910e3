package cli

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"nereus/coordinator/client"
)

// uploads are the local files of `nereus run`.
type uploads struct {
	// folders are made first, so that the program may write into them.
	folders []client.File
	sources map[string]string // by path in the runner
}

// findUploads keeps a path below the current folder as it is, and puts any other under its last name.
func findUploads(paths []string) (uploads, error) {
	found := uploads{sources: map[string]string{}}
	for _, path := range paths {
		target := filepath.Clean(path)
		if !filepath.IsLocal(target) {
			absolute, err := filepath.Abs(path)
			if err != nil {
				return found, err
			}
			target = filepath.Base(absolute)
		}
		if err := found.add(filepath.Clean(path), target); err != nil {
			return found, fmt.Errorf("--file: %w", err)
		}
	}
	return found, nil
}

func (u *uploads) add(source, target string) error {
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	if !info.IsDir() {
		return u.addFile(source, target)
	}
	return fs.WalkDir(os.DirFS(source), ".", func(path string, entry fs.DirEntry, err error) error {
		from, to := filepath.Join(source, path), filepath.Join(target, path)
		switch {
		case err != nil:
			return fmt.Errorf("%s: %w", source, err)
		case entry.IsDir():
			if to != "." {
				u.folders = append(u.folders, client.File{Path: to + "/"})
			}
			return nil
		}
		if info, err := os.Stat(from); err != nil || !info.Mode().IsRegular() {
			return fmt.Errorf("%s is neither a file nor a link to one", from)
		}
		return u.addFile(from, to)
	})
}

func (u *uploads) addFile(source, target string) error {
	if other, taken := u.sources[target]; taken && other != source {
		return fmt.Errorf("%s and %s would both be copied to %s", other, source, target)
	}
	u.sources[target] = source
	return nil
}

func (u *uploads) copyTo(ctx context.Context, api *client.Client, runnerID string) error {
	if len(u.folders) > 0 {
		if err := api.UpdateFiles(ctx, runnerID, client.FileUpdate{Copy: u.folders}); err != nil {
			return fmt.Errorf("create folders: %w", err)
		}
	}
	for target, source := range u.sources {
		file, err := os.Open(source)
		if err == nil {
			err = api.Upload(ctx, runnerID, target, file)
			_ = file.Close()
		}
		if err != nil {
			return fmt.Errorf("copy %s: %w", source, err)
		}
	}
	return nil
}
