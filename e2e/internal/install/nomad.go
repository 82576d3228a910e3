package install

import (
	"archive/zip"
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"time"
)

// DefaultNomadVersion is installed where there is no Nomad.
const DefaultNomadVersion = "1.11.3"

// Releases is where HashiCorp publishes its programs.
const Releases = "https://releases.hashicorp.com"

// Nomad says which Nomad is wanted and where to get it.
type Nomad struct {
	Version  string // empty takes the one on PATH, if there is one
	CacheDir string
	Releases string
}

// Path returns Nomad's program: the one on PATH, else conda-forge's, else HashiCorp's release.
func (n Nomad) Path() (string, error) {
	if present, err := exec.LookPath("nomad"); err == nil && n.Version == "" {
		return present, nil
	}
	n.Version = cmp.Or(n.Version, DefaultNomadVersion)
	dir := filepath.Join(n.CacheDir, "nomad-"+n.Version)
	program := filepath.Join(dir, "bin", "nomad")
	err := Once(dir, func() error {
		for _, conda := range []string{"micromamba", "mamba", "conda"} {
			if _, err := exec.LookPath(conda); err == nil {
				Say("Installing Nomad %s from conda-forge into %s", n.Version, dir)
				return Run(conda, "create", "--yes", "--prefix", dir, "--override-channels", "--channel", "conda-forge", "nomad="+n.Version)
			}
		}
		Say("Installing Nomad %s from %s into %s", n.Version, n.Releases, dir)
		return n.download(program)
	})
	if err != nil {
		return "", fmt.Errorf("install Nomad %s: %w", n.Version, err)
	}
	return program, nil
}

func (n Nomad) download(program string) error {
	name := fmt.Sprintf("nomad_%s_linux_%s.zip", n.Version, runtime.GOARCH)
	sums, err := n.fetch(fmt.Sprintf("nomad_%s_SHA256SUMS", n.Version))
	if err != nil {
		return err
	}
	archive, err := n.fetch(name)
	if err != nil {
		return err
	}
	if sum := fmt.Sprintf("%x", sha256.Sum256(archive)); !strings.Contains(string(sums), sum+"  "+name) {
		return fmt.Errorf("%s has the checksum %s, which is not the published one", name, sum)
	}
	files, err := zip.NewReader(bytes.NewReader(archive), int64(len(archive)))
	if err != nil {
		return fmt.Errorf("open %s: %w", name, err)
	}
	content, err := fs.ReadFile(files, "nomad")
	if err != nil {
		return fmt.Errorf("unpack %s: %w", name, err)
	}
	if err := os.MkdirAll(filepath.Dir(program), 0o755); err != nil {
		return err
	}
	return os.WriteFile(program, content, 0o755)
}

func (n Nomad) fetch(name string) ([]byte, error) {
	url := fmt.Sprintf("%s/nomad/%s/%s", n.Releases, n.Version, name)
	Say("Downloading %s", name)
	response, err := (&http.Client{Timeout: 15 * time.Minute}).Get(url)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("get %s: %s", url, response.Status)
	}
	return io.ReadAll(response.Body)
}
