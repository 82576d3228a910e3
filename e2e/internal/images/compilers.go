package images

import (
	"errors"
	"os"
	"path/filepath"

	"nereus/e2e/internal/install"
)

// Compiler is the Debian image with one more package. It is large, so only a test that asks for it builds and imports it.
type Compiler struct {
	Name, debianPackage string
}

// The images with a compiler.
var (
	Cxx  = Compiler{"nereus-local/cxx:1", "g++"}
	Java = Compiler{"nereus-local/java:1", "default-jdk-headless"}
)

// unusedTools are the large parts of the compilers that no test needs: C, link-time optimisation, sanitizers and Java's modules.
var unusedTools = []string{
	"usr/lib/gcc/*/*/cc1", "usr/lib/gcc/*/*/lto1", "usr/bin/*lto-dump*", "usr/lib/gcc/*/*/lib*san.a", "usr/lib/*/lib*san.so.*", "usr/lib/jvm/*/jmods",
}

func (c Compiler) dir() string { return filepath.Join(CacheDir, c.debianPackage) }

func (c Compiler) recipe() recipe {
	return recipe{c.Name, filepath.Join(c.dir(), "image.tar"), `["/bin/bash"]`, c.fill}
}

// Build makes the image's archive, unless it is cached. It follows the package's [Build].
func (c Compiler) Build() error {
	return install.Once(c.dir(), func() error {
		install.Say("Building an image with Debian's %s into %s (once, under a minute)", c.debianPackage, c.dir())
		return c.recipe().build()
	})
}

// Import gives the image to an engine, as the package's [Import] does the others.
func (c Compiler) Import(docker func(args ...string) (string, error)) error {
	return c.recipe().importInto(docker)
}

func (c Compiler) fill(root string) error {
	err := errors.Join(
		install.Run("tar", "--numeric-owner", "-C", root, "-xf", debianArchive),
		install.Run("cp", "--dereference", "/etc/resolv.conf", root+"/etc/resolv.conf"),
		os.MkdirAll(root+"/usr/share/man/man1", 0o755), // Java's packages fail without it
	)
	if err != nil {
		return err
	}
	script := "apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends -o Dpkg::Options::=--force-unsafe-io " +
		c.debianPackage
	// Java runs while it is installed, and finds its libraries through /proc.
	if err := install.Run("unshare", "--pid", "--fork", "--mount-proc", "--root", root, "/bin/sh", "-c", script); err != nil {
		return err
	}
	return errors.Join(removeAll(root, ballast), removeAll(root, unusedTools))
}
