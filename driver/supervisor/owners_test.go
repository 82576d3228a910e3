package main

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"nereus/shared/wire"
)

func copyAs(path string, attributes wire.Attributes) wire.Copy {
	return wire.Copy{Path: path, Attributes: attributes}
}

func member(kind wire.MemberType, name string, mode uint32, target string) wire.Member {
	return wire.Member{Name: []byte(name), Type: kind, Mode: mode, Target: []byte(target), Modified: time.Unix(1e9, 0)}
}

// tree describes all below a directory.
func (r *runner) tree(dir string) string {
	r.t.Helper()
	const find = ` && find . -mindepth 1 -printf '%P %u %m %l\n' | LC_ALL=C sort`
	return r.run(wire.Spec{Command: "cd " + dir + find, Privileged: true, Pipes: true}).stdout.String()
}

func TestOwnersModesAndLinks(t *testing.T) {
	r := startRunner(t)
	require.Zero(t, r.change(wire.ExtendedUpdate{},
		copyAs("repo/src/.file", wire.Attributes{ForUser: true, Mode: new(uint32(0o640))}), content("text"),
		copyAs("repo/link", wire.Attributes{ForUser: true, LinkTarget: "src/.file"}),
		copyAs("repo/tests/", wire.Attributes{Mode: new(uint32(0o700))}),
		copyAs("repo/tests/deep/none", wire.Attributes{Mode: new(uint32(0))}),
		copyAs("repo/shell", wire.Attributes{Mode: new(uint32(0o6755))}),
	))
	require.Equal(t, `repo user 755 
repo/link user 777 src/.file
repo/shell root 755 
repo/src user 755 
repo/src/.file user 640 
repo/tests root 700 
repo/tests/deep root 755 
repo/tests/deep/none root 0 
`, r.tree("."))
	require.Equal(t, "textmore", r.shell("printf more >>repo/link; cat repo/src/.file"))
	require.Empty(t, r.list(wire.List{Path: "repo/src"}))
	require.Equal(t, []string{"-rw-r----- user:user .file"}, r.list(wire.ListHidden{Path: "repo/src"}))
}

func TestACopiedLinkLeadsRootNowhere(t *testing.T) {
	r := startRunner(t)
	require.NoError(t, os.Mkdir(r.dir+"/closed", 0o700))
	require.NoError(t, os.WriteFile(r.dir+"/closed/secret", []byte("secret"), 0o600))
	require.Zero(t, r.change(wire.ExtendedUpdate{}, copyAs("roots/copied", wire.Attributes{LinkTarget: "../../closed"})))
	require.Zero(t, r.change(wire.Unpack{Path: "roots"}, member(wire.SymLink, "unpacked", 0, "../../closed")))
	for _, link := range []string{"roots/copied", "roots/unpacked"} {
		require.Equal(t, wire.BadPath, r.refusal(wire.Download{Path: link + "/secret", Privileged: true}))
		require.Equal(t, wire.BadPath, r.refusal(wire.Pack{Path: link, Privileged: true}))
		require.Equal(t, 1, r.update(wire.Copy{Path: link + "/new"}).Failed)
	}
	require.Equal(t, "secret root 600 \n", r.tree("../closed"))
}

func TestNoMemberEscapesOrGainsRights(t *testing.T) {
	r := startRunner(t)
	r.shell("mkdir outside top; ln -s ../outside top/planted")
	require.Zero(t, r.change(wire.ExtendedUpdate{}, copyAs("top/tests/", wire.Attributes{Mode: new(uint32(0o700))})))
	unpack := func(members ...wire.Message) int {
		return r.change(wire.Unpack{Path: "top", ForUser: true}, members...).Failed
	}

	require.Zero(t, unpack(
		member(wire.SymLink, "link", 0, "../outside"), member(wire.Directory, "tests", 0o777, ""),
		member(wire.RegularFile, "late/file", 0o4755, ""), member(wire.Directory, "late", 0o700, ""), member(wire.HardLink, "twin", 0, "late/file"),
	))
	for _, bad := range []wire.Member{
		member(wire.RegularFile, "link/file", 0o644, ""), member(wire.RegularFile, "planted/file", 0o644, ""),
		member(wire.RegularFile, "../outside/file", 0o644, ""), member(wire.Directory, r.dir+"/work/outside/dir", 0o755, ""),
		member(wire.HardLink, "stolen", 0, "../../passwd"), member("device", "null", 0o666, ""),
	} {
		require.Equal(t, 1, unpack(bad, member(wire.RegularFile, "after", 0o644, "")), "%s", bad.Name)
	}
	require.Empty(t, r.tree("outside"))
	require.Equal(t, `late user 700 
late/file user 755 
link user 777 ../outside
planted user 777 ../outside
tests root 700 
twin user 755 
`, r.tree("top"))
}
