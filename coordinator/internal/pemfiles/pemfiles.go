// Package pemfiles follows the files of certificates and keys, so that a renewal needs neither a restart nor a reload.
package pemfiles

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
)

// Contents has what is in files, by their paths.
type Contents map[string][]byte

// Expiries says, by the path of each file that has certificates, when the first of them expires.
type Expiries map[string]time.Time

// Followed is a value that is made of files, and made again when they change. It is safe for concurrent use.
type Followed[T any] struct {
	paths []string
	parse func(Contents) (T, error)
	log   hclog.Logger

	mu       sync.Mutex // guards all below
	contents Contents   // of which value is made
	value    T
	problem  string // the last that was logged
	lastRead time.Time
}

// Follow reads the files, which must be sound now. An empty path is passed over.
func Follow[T any](paths []string, parse func(Contents) (T, error), log hclog.Logger) (*Followed[T], error) {
	f := &Followed[T]{paths: slices.DeleteFunc(slices.Clone(paths), func(path string) bool { return path == "" }), parse: parse, log: log}
	return f, f.load()
}

// Current returns the value of the files as they are. While they are not sound, as when a certificate has been renewed and
// its key not yet, it returns the last one.
func (f *Followed[T]) Current() T { return f.Recent(0) }

// Recent is Current for frequent use. It reads the files only if that was last done maxAge ago.
func (f *Followed[T]) Recent(maxAge time.Duration) T {
	f.mu.Lock()
	defer f.mu.Unlock()
	if time.Since(f.lastRead) >= maxAge {
		f.refresh()
	}
	return f.value
}

// Expiries are those of the certificates in Current, so a renewal that has failed does not show as one.
func (f *Followed[T]) Expiries() Expiries {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.refresh()
	expiries := Expiries{}
	for path, content := range f.contents {
		for block, rest := pem.Decode(content); block != nil; block, rest = pem.Decode(rest) {
			certificate, err := x509.ParseCertificate(block.Bytes) // fails for a key
			if first, found := expiries[path]; err == nil && (!found || certificate.NotAfter.Before(first)) {
				expiries[path] = certificate.NotAfter
			}
		}
	}
	return expiries
}

func (f *Followed[T]) refresh() {
	if err := f.load(); err == nil {
		f.problem = ""
	} else if err.Error() != f.problem {
		f.problem = err.Error()
		f.log.Warn("keeping the previous certificate", "error", err)
	}
}

// load compares contents and not dates, since neither a copy that keeps its date nor a mended permission changes those.
func (f *Followed[T]) load() (err error) {
	f.lastRead = time.Now()
	contents := Contents{}
	for _, path := range f.paths {
		if contents[path], err = os.ReadFile(path); err != nil {
			return err
		}
		if len(contents[path]) == 0 {
			return fmt.Errorf("%s is empty", path)
		}
	}
	if f.contents != nil && maps.EqualFunc(contents, f.contents, bytes.Equal) {
		return nil
	}
	value, err := f.parse(contents)
	if err != nil && len(f.paths) > 0 {
		return fmt.Errorf("%s: %w", strings.Join(f.paths, ", "), err)
	} else if err != nil {
		return err
	}
	f.contents, f.value = contents, value
	return nil
}
