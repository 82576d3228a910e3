package record

import (
	"os"
	"path/filepath"
	"strings"
)

// ReadPath reads a file, or the files of a folder in the order of their names.
func (s *Set) ReadPath(path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if !info.IsDir() {
		content, err := os.ReadFile(path)
		s.Read(path, content)
		return err
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if entry.IsDir() || strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		if err := s.ReadPath(filepath.Join(path, entry.Name())); err != nil {
			return err
		}
	}
	return nil
}
