package cli

import (
	"context"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"nereus/coordinator/client"
)

// maxEntriesAtOnce is the API's limit on one list of files.
const maxEntriesAtOnce = 10_000

// uploads are the local files of `nereus run`, by their paths in the runner.
type uploads map[string]upload

type upload struct {
	source     string
	mode       fs.FileMode
	linkTarget string
}

// findUploads keeps a path below the current folder as it is, and puts any other under its last name.
func findUploads(paths []string) (uploads, error) {
	found := uploads{}
	var named []string
	for _, path := range paths {
		target := filepath.Clean(path)
		if !filepath.IsLocal(target) {
			absolute, err := filepath.Abs(path)
			if err != nil {
				return nil, err
			}
			target = filepath.Base(absolute)
		}
		if err := found.add(filepath.Clean(path), target, os.Lstat); err != nil {
			return nil, fmt.Errorf("--file: %w", err)
		}
		named = append(named, target)
	}
	// Whoever names a link wants what it leads to, unless that is copied anyway.
	for _, target := range named {
		link := found[target]
		_, copied := found[filepath.Join(filepath.Dir(target), link.linkTarget)]
		if link.linkTarget != "" && (!copied || filepath.IsAbs(link.linkTarget)) {
			if err := found.add(link.source, target, os.Stat); err != nil {
				return nil, fmt.Errorf("--file: %w", err)
			}
		}
	}
	return found, nil
}

// add takes a file, a link, or a folder with all that it holds.
func (u uploads) add(source, target string, stat func(string) (fs.FileInfo, error)) error {
	info, err := stat(source)
	if err != nil {
		return err
	}
	if other, taken := u[target]; taken && other.source != source && (!info.IsDir() || !other.mode.IsDir()) {
		return fmt.Errorf("%s and %s would both be copied to %s", other.source, source, target)
	}
	entry := upload{source: source, mode: info.Mode()}
	var inside []fs.DirEntry
	switch {
	case info.IsDir():
		inside, err = os.ReadDir(source)
	case info.Mode().Type() == fs.ModeSymlink:
		entry.linkTarget, err = os.Readlink(source)
	}
	u[target] = entry
	for i := 0; err == nil && i < len(inside); i++ {
		from := filepath.Join(source, inside[i].Name())
		if inside[i].Type()&^(fs.ModeDir|fs.ModeSymlink) != 0 {
			return fmt.Errorf("%s is neither a file, a folder nor a link", from)
		}
		err = u.add(from, filepath.Join(target, inside[i].Name()), os.Lstat)
	}
	return err
}

// entry returns a file entry without its content. It leaves the mode to the API's default wherever that does, so that older
// runners take it. Root's folders are thus open to the program.
func (u upload) entry(target string, owner client.Owner) client.File {
	file := client.File{Path: target, Owner: owner, LinkTarget: u.linkTarget}
	if u.mode.IsDir() {
		file.Path += "/"
	}
	switch executable := u.mode&0o111 != 0; {
	case u.linkTarget != "":
	case u.mode.IsDir() && owner == client.OwnerUser, !u.mode.IsDir() && executable:
		file.Mode = "0755"
	case owner == client.OwnerUser:
		file.Mode = "0644"
	}
	return file
}

func (u uploads) copyTo(ctx context.Context, api *client.Client, runnerID string, owner client.Owner) error {
	var foldersAndLinks, files []client.File
	for _, target := range slices.Sorted(maps.Keys(u)) {
		switch found := u[target]; {
		case target == ".":
		case found.mode.IsDir() || found.linkTarget != "":
			foldersAndLinks = append(foldersAndLinks, found.entry(target, owner))
		default:
			files = append(files, found.entry(target, owner))
		}
	}
	for part := range slices.Chunk(foldersAndLinks, maxEntriesAtOnce) {
		if err := api.UpdateFiles(ctx, runnerID, client.FileUpdate{Copy: part}); err != nil {
			return fmt.Errorf("create folders and links: %w", err)
		}
	}
	for _, file := range files {
		source := u[file.Path].source
		content, err := os.Open(source)
		if err == nil {
			err = api.UploadFile(ctx, runnerID, client.UploadRequest{Path: file.Path, Owner: owner, Mode: file.Mode}, content)
			_ = content.Close()
		}
		if err != nil {
			return fmt.Errorf("copy %s: %w", source, err)
		}
	}
	return nil
}
