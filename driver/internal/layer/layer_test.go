package layer

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// Owners and opaque folders are tested in e2e/hostile, on real overlays.

// made returns a folder in which a script has run.
func made(t testing.TB, script string) string {
	command := exec.Command("bash", "-ec", script)
	command.Dir = t.TempDir()
	output, err := command.CombinedOutput()
	require.NoError(t, err, string(output))
	return command.Dir
}

func packed(t testing.TB, stack Stack) (plain []byte, size int64) {
	var out bytes.Buffer
	size, err := Pack(t.Context(), &out, stack, 0)
	require.NoError(t, err)
	return out.Bytes(), size
}

func compressed(t testing.TB, plain []byte) []byte {
	var content bytes.Buffer
	require.NoError(t, Compress(&content, func(w io.Writer) error {
		_, err := w.Write(plain)
		return err
	}))
	return content.Bytes()
}

func roundTrip(t *testing.T, stack Stack) string {
	plain, size := packed(t, stack)
	dir := t.TempDir()
	_, err := Unpack(bytes.NewReader(compressed(t, plain)), dir, size)
	require.NoError(t, err)
	return filepath.Join(dir, Files)
}

// describe returns all that a snapshot keeps, by path.
func describe(t testing.TB, root string) map[string]string {
	all := map[string]string{}
	require.NoError(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		var stat unix.Stat_t
		require.NoError(t, unix.Lstat(path, &stat))
		text, _ := os.Readlink(path)
		if entry.Type().IsRegular() {
			content, err := os.ReadFile(path)
			require.NoError(t, err)
			text = fmt.Sprint(len(content), stat.Blocks>>8, bytes.IndexFunc(content, func(r rune) bool { return r != 0 }), strings.Trim(string(content), "\x00"))
		}
		note := make([]byte, 8)
		_, _ = unix.Lgetxattr(path, "user.note", note)
		all[strings.TrimPrefix(path, root)] = fmt.Sprintf("%o %d %v %q %q", stat.Mode, stat.Nlink, stat.Mtim, note, text)
		return err
	}))
	return all
}

const everyKind = `mkdir -p a/b .c; echo text >a/b/file; ln a/b/file twin; : >$'\xff\n'; ln -s /etc/passwd out; ln -P out out2; mkfifo pipe
	echo middle | dd of=holes bs=1M seek=2 status=none; truncate -s 5M holes; chmod 6711 twin; chmod 1750 .c .
	touch -hd '1969-02-03 04:05:06.123456789' twin out a`

func TestALayerComesBackAsItWas(t *testing.T) {
	upper := made(t, everyKind)
	for _, name := range []string{"", "a", "holes"} {
		require.NoError(t, unix.Setxattr(filepath.Join(upper, name), "user.note", []byte("\x00\xff"), 0))
	}
	files := roundTrip(t, Stack{Layers: []string{upper}, Image: t.TempDir()})
	var before, after unix.Stat_t
	require.NoError(t, unix.Stat(upper+"/twin", &before))
	require.NoError(t, unix.Stat(files+"/twin", &after))
	require.Equal(t, before.Atim, after.Atim)
	require.Equal(t, describe(t, upper), describe(t, files))
}

func TestAForksLayersBecomeOne(t *testing.T) {
	const tools = `gone() { for name; do mknod $name c 0 0; done; }; `
	files := roundTrip(t, Stack{
		Layers: []string{
			made(t, tools+`mkdir both; echo new >both/changed; echo new >both/added; gone both/deleted in-image; echo new >was-folder`),
			made(t, tools+`mkdir both was-folder; for name in both/{changed,deleted,kept} was-folder/x; do echo old >$name; done; gone long-gone`),
		},
		Image: made(t, `touch in-image long-gone`),
	})
	list, err := exec.Command("bash", "-c", `cd "$0"; find . -type c | sort; grep -r . | sort`, files).Output()
	require.NoError(t, err)
	require.Equal(t, "./in-image\n./long-gone\nboth/added:new\nboth/changed:new\nboth/kept:old\nwas-folder:new\n", string(list))
}

func TestPackCountsWhatFilesTakeAndStopsAtTheLimit(t *testing.T) {
	stack := Stack{Layers: []string{made(t, `head -c 4097 /dev/zero >two; ln two twin; : >empty; truncate -s 1T holes`)}, Image: t.TempDir()}
	const want = 5*blockSize + nameCost
	size, err := Pack(t.Context(), io.Discard, stack, want)
	require.NoError(t, err)
	require.EqualValues(t, want, size)
	_, err = Pack(t.Context(), io.Discard, stack, want-1)
	require.ErrorIs(t, err, ErrTooLarge)

	over, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = Pack(over, io.Discard, stack, 0)
	require.ErrorIs(t, err, context.Canceled)
}

// forged builds a stream that no Pack would write.
type forged []byte

func put[T any](f forged, value T) forged {
	f, _ = binary.Append(f[:len(f):len(f)], binary.BigEndian, value)
	return f
}

func (f forged) entry(h header, name string) forged {
	h.NameSize, h.Mode, h.UID, h.GID = uint8(len(name)), 0o777, uint32(os.Getuid()), uint32(os.Getgid())
	return put(put(f, h), []byte(name))
}

func (f forged) folder(name string) forged { return f.entry(header{Kind: kindFolder}, name) }
func (f forged) end() forged               { return put(f, header{}) }

func (f forged) file(name string, size int64, extents ...extent) forged {
	f = f.entry(header{Kind: kindFile, Size: size}, name)
	for _, e := range extents {
		f = put(put(f, e), make([]byte, max(e.Size, 0)))
	}
	return put(f, extent{})
}

func (f forged) symlink(name, target string) forged {
	return put(f.entry(header{Kind: kindSymlink, Size: int64(len(target)), Linked: true}, name), []byte(target))
}

func (f forged) folderWith(attribute string) forged {
	f = put(f.entry(header{Kind: kindFolder, Attributes: 1}, "marked"), attributeHeader{uint8(len(attribute)), 1})
	return put(f, []byte(attribute+"y")).end()
}

const forgedLimit = 16 << 20

// forgeries returns hostile streams by what is wrong with them. ../../outside is a folder beside the one that they are unpacked in.
func forgeries() map[string]forged {
	root, deep, many := forged{}.folder("."), forged{}, forged{}.folder(".")
	for range maxDepth + 2 {
		deep = append(deep, forged{}.folder("d")...)
	}
	for i := range forgedLimit / blockSize {
		many = append(many, forged{}.entry(header{Kind: kindPipe}, fmt.Sprint(i))...)
	}
	return map[string]forged{
		`"../../outside/new" is no file's name`: root.file("../../outside/new", 0).end(),
		`".." is no file's name`:                root.folder("..").file("new", 0).end().end(),
		`"" is no file's name`:                  root.file("", 0).end(),
		"file exists: a folder over a link":     root.symlink("out", "../../outside").folder("out").file("new", 0).end().end(),
		"file exists: a file over a link":       root.symlink("out", "../../outside/victim").file("out", 0).end(),
		"no such file: a link to no entry":      root.entry(header{Kind: kindHardLink, Size: 7}, "twin").end(),
		"unknown kind 99":                       root.entry(header{Kind: 99}, "device").end(),
		"its root is no folder":                 forged{}.symlink(".", "../outside"),
		`attribute "trusted.overlay.redirect"`:  root.folderWith("trusted.overlay.redirect").end(),
		`attribute "security.capability"`:       root.folderWith("security.capability").end(),
		"more than 16 MB: in bytes":             root.file("bomb", forgedLimit, extent{0, forgedLimit}).end(),
		"more than 16 MB: in files":             many.end(),
		"out of order":                          root.file("twice", 9, extent{0, 9}, extent{0, 9}).end(),
		"past its end":                          root.file("long", 1, extent{1<<63 - 1, 9}).end(),
		"has -1 bytes":                          root.file("negative", -1).end(),
		"a target of 1099511627776 bytes":       root.entry(header{Kind: kindSymlink, Size: 1 << 40}, "long").end(),
		"nested more than":                      deep,
		"EOF":                                   root.file("cut", 9, extent{0, 9})[:len(root)+70],
		"something follows":                     root.end().file("late", 0),
	}
}

// unpackBesideVictim fails the test if anything outside the folder changes, or the folder gets what no snapshot may have.
func unpackBesideVictim(t *testing.T, plain []byte) error {
	top := t.TempDir()
	outside, dir := filepath.Join(top, "outside"), filepath.Join(top, "unpacked")
	require.NoError(t, os.Mkdir(outside, 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(outside, "victim"), []byte("mine"), 0o600))
	require.NoError(t, os.Mkdir(dir, 0o700))
	before := describe(t, outside)
	_, err := Unpack(bytes.NewReader(compressed(t, plain)), dir, forgedLimit)
	require.Equal(t, before, describe(t, outside))
	beside, _ := filepath.Glob(top + "/*")
	require.Equal(t, []string{outside, dir}, beside)
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, _ error) error {
		var stat unix.Stat_t
		if _ = unix.Lstat(path, &stat); entry.IsDir() {
			_ = os.Chmod(path, 0o700) // so that it can be read and removed
		}
		require.Zero(t, stat.Rdev, "%q is a device", path)
		return nil
	})
	return err
}

func TestForgedContentIsRefused(t *testing.T) {
	for name, stream := range forgeries() {
		t.Run(name, func(t *testing.T) {
			err := unpackBesideVictim(t, stream)
			words, _, _ := strings.Cut(name, ":")
			require.ErrorIs(t, err, ErrDamaged)
			require.ErrorContains(t, err, words)
		})
	}
}

func TestAHardLinkToASymbolicLinkDoesNotFollowIt(t *testing.T) {
	stream := forged{}.folder(".").symlink("out", "../../outside/victim").entry(header{Kind: kindHardLink}, "twin").end()
	require.NoError(t, unpackBesideVictim(t, stream))
}

func TestOtherFormatsAreToldApart(t *testing.T) {
	for content, want := range map[string]error{"nereus snapshot 2\n": ErrVersion, "nereus snapshot 1\nnoise": ErrDamaged, "": ErrDamaged} {
		_, err := Unpack(strings.NewReader(content), t.TempDir(), 1)
		require.ErrorIs(t, err, want, content)
	}
}

// The file was made from everyKind. Stores hold such content, so it must open for ever.
func TestVersion1Opens(t *testing.T) {
	content, err := os.ReadFile("testdata/version1.snapshot")
	require.NoError(t, err)
	dir := t.TempDir()
	_, err = Unpack(bytes.NewReader(content), dir, forgedLimit)
	require.NoError(t, err)
	files := describe(t, filepath.Join(dir, Files))
	require.Len(t, files, 11)
	require.Equal(t, `106711 2 {-28670094 123456789} "\x00\x00\x00\x00\x00\x00\x00\x00" "5 0 0text\n"`, files["/twin"])
}

func FuzzUnpack(f *testing.F) {
	honest, _ := packed(f, Stack{Layers: []string{made(f, everyKind)}, Image: f.TempDir()})
	f.Add(honest)
	for _, stream := range forgeries() {
		if len(stream) < 1000 {
			f.Add([]byte(stream))
		}
	}
	f.Fuzz(func(t *testing.T, plain []byte) { _ = unpackBesideVictim(t, plain) })
}
