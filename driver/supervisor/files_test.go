package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"nereus/shared/wire"
)

// content stands for the Data frames of the Copy before it.
type content string

func (content) Kind() wire.Kind { return wire.KindData }

func (r *runner) update(changes ...wire.Message) wire.Updated {
	r.t.Helper()
	return r.change(wire.Update{}, changes...)
}

func (r *runner) change(request wire.Message, changes ...wire.Message) wire.Updated {
	r.t.Helper()
	conn := r.open(request)
	for _, change := range changes {
		if data, ok := change.(content); ok {
			conn.QueueData([]byte(data))
		} else {
			require.NoError(r.t, conn.Queue(change))
		}
	}
	require.NoError(r.t, conn.Send(wire.Done{}))
	return expect[wire.Updated](r.t, conn)
}

func (r *runner) list(request wire.Message) (lines []string) {
	r.t.Helper()
	conn := r.open(request)
	for {
		frame, err := conn.Receive()
		require.NoError(r.t, err)
		if frame.Kind == wire.KindDone {
			return lines
		}
		entries, err := wire.Decode[wire.Entries](frame)
		require.NoError(r.t, err)
		for _, e := range entries {
			lines = append(lines, e.Type+e.Permissions+" "+e.Owner+":"+e.Group+" "+e.Name+e.LinkTarget)
		}
	}
}

func (r *runner) download(request wire.Download) string {
	r.t.Helper()
	conn := r.open(request)
	var got strings.Builder
	for size := expect[wire.FileInfo](r.t, conn).Size; int64(got.Len()) < size; {
		frame, err := conn.Receive()
		require.NoError(r.t, err)
		got.Write(frame.Payload)
	}
	expect[wire.Done](r.t, conn)
	return got.String()
}

func TestCopyListAndDownload(t *testing.T) {
	r := startRunner(t)
	large := numbered(50_000)
	require.Zero(t, r.update(
		wire.Copy{Path: "open/"}, wire.Copy{Path: "dir/a\nb"}, content(large), wire.Copy{Path: r.dir + "/work/empty"}, wire.Copy{Path: ".hidden"},
	))
	r.shell("ln -s dir link; mkfifo -m 600 pipe; mkdir -m 2700 own; touch own/x; chmod 0 own")
	require.Equal(t, []string{
		"drwxr-xr-x root:root ./dir", "-rwxr--r-- root:root ./empty", "lrwxrwxrwx user:user ./linkdir", "drwxrwxrwt root:root ./open",
		"d-----S--- user:user ./own", "prw------- user:user ./pipe", "-rwxr--r-- root:root ./dir/a\nb",
	}, r.list(wire.List{Path: "./", Recursive: true}))
	require.Equal(t, []string{"-rw-r--r-- user:user own/x"}, r.list(wire.List{Path: "own", Recursive: true, Privileged: true}))
	require.Equal(t, []string{"lrwxrwxrwx user:user linkdir"}, r.list(wire.List{Path: "link"}))
	require.Equal(t, []string{"-rwxr--r-- root:root a\nb"}, r.list(wire.List{Path: "link/"}))
	require.Empty(t, r.list(wire.List{Path: "open"}))

	require.Equal(t, large, r.download(wire.Download{Path: "link/../link/a\nb"}))
	require.Empty(t, r.download(wire.Download{Path: "empty"}))
	for _, request := range []wire.Message{
		wire.List{Path: "missing"}, wire.List{Path: "own"}, wire.List{Path: "empty/"}, wire.Download{Path: "missing"},
		wire.Download{Path: "dir"}, wire.Download{Path: "pipe"}, wire.Download{Path: "own/x"}, wire.Download{Path: "/dev/zero"}, wire.Download{},
	} {
		require.Equal(t, wire.BadPath, r.refusal(request), "%v", request)
	}
	require.Equal(t, "0\n", r.run(wire.Spec{Command: "id -G", Privileged: true, Pipes: true}).stdout.String())
}

func TestAFailedCopyStopsNoOther(t *testing.T) {
	r := startRunner(t)
	require.Equal(t, wire.Updated{Failed: 1, Failures: []string{"copy file/below: not a directory"}},
		r.update(wire.Copy{Path: "file"}, wire.Copy{Path: "file/below"}, content("lost"), wire.Copy{Path: "last"}, content("made")))
	require.Equal(t, "file\nlast\nmade", r.shell("ls -A; cat last"))
}

func TestACutOffFileIsNotMade(t *testing.T) {
	r := startRunner(t)
	entries := func() int {
		found, err := os.ReadDir(r.dir + "/work")
		require.NoError(t, err)
		return len(found)
	}
	conn := r.open(wire.Update{}, wire.Copy{Path: "half"})
	r.eventually(func() bool { return entries() == 1 })
	require.NoError(t, conn.Close())
	r.eventually(func() bool { return entries() == 0 })
}

func TestDelete(t *testing.T) {
	r := startRunner(t)
	r.shell(`mkdir -p locked/in keep; touch .dot keep/{a,b} '*'; chmod 0 locked; p=$(printf 'd/%.0s' {1..1000}); for i in 1 2 3; do mkdir -p $p; cd $p; done`)
	require.Zero(t, r.update(wire.Delete{Path: "keep/a"}, wire.Delete{Path: "*"}, wire.Delete{Path: "no/such"}, wire.Delete{Path: "keep/b/c"}))
	require.Equal(t, "d keep locked keep/b\n", r.shell("echo * keep/*"))
	require.Equal(t, 2, r.update(wire.Delete{Path: "."}, wire.Delete{}).Failed)
	require.Zero(t, r.update(wire.Delete{Path: "./*"}))
	require.Equal(t, ".dot\n", r.shell("ls -A"))
}

func TestPlantedLinksReachNothingNew(t *testing.T) {
	r := startRunner(t)
	closed := r.dir + "/closed"
	require.NoError(t, os.Mkdir(closed, 0o755))
	require.NoError(t, os.WriteFile(closed+"/secret", []byte("secret"), 0o600))
	require.NoError(t, os.Symlink("closed", r.dir+"/trusted"))
	r.shell("for n in dir dir2 dir3; do ln -s ../closed $n; done; ln -s ../closed/secret file; ln -s loop loop; mkfifo pipe; mkdir own; ln -s own mine")

	for _, path := range []string{"file", "dir/secret", "loop", "pipe"} {
		require.Equal(t, wire.BadPath, r.refusal(wire.Download{Path: path, Privileged: true}), path)
	}
	for _, change := range []wire.Message{
		wire.Copy{Path: "dir/secret"}, wire.Copy{Path: "dir/new/file"}, wire.Copy{Path: "dir/./"}, wire.Copy{Path: "dir/../closed/"},
		wire.Delete{Path: "dir/secret"},
	} {
		require.Equal(t, 1, r.update(change).Failed, "%v", change)
	}
	require.Zero(t, r.update(
		wire.Copy{Path: "file"}, content("new"), wire.Copy{Path: "pipe"}, wire.Copy{Path: "dir2/"}, wire.Delete{Path: "dir3/"},
		wire.Copy{Path: "mine/file"}, wire.Delete{Path: "./*"},
	))
	require.Equal(t, "secret", r.download(wire.Download{Path: "../trusted/secret", Privileged: true}))
	require.Contains(t, r.list(wire.List{Path: r.dir}), "drwxr-xr-x root:root closed")
	left, err := filepath.Glob(closed + "/*")
	require.NoError(t, err)
	require.Equal(t, []string{closed + "/secret"}, left)
}

func TestTheSupervisorsProcessLooksAsItDoesToTheUser(t *testing.T) {
	r := startRunner(t)
	thread := strings.TrimSpace(r.shell("ls /proc/1/task | tail -1"))
	r.shell("ln -s /proc/1 planted")
	for _, dir := range []string{"/proc/1", "/proc/self", "/proc/thread-self", "/proc/1/task/1", "/proc/" + thread, "/proc/1/net/..", "planted"} {
		for _, name := range []string{"fd", "fd/", "fd/0", "fdinfo", "map_files", "ns", "cwd/", "root/etc"} {
			require.Equal(t, wire.BadPath, r.refusal(wire.List{Path: dir + "/" + name}), "%s/%s", dir, name)
		}
		for _, name := range []string{"maps", "smaps", "environ", "fdinfo/0", "root/etc/passwd"} {
			require.Equal(t, wire.BadPath, r.refusal(wire.Download{Path: dir + "/" + name}), "%s/%s", dir, name)
		}
	}
	require.Equal(t, wire.BadPath, r.refusal(wire.List{Path: "planted/fd", Privileged: true}))

	// The names and link targets that `find` gets as the user.
	want := r.shell(`find /proc/1/task/1/ -mindepth 1 -printf '%p%l\n' 2>/dev/null; :`)
	var got []string
	for _, line := range r.list(wire.List{Path: "/proc/1/task/1", Recursive: true}) {
		got = append(got, strings.Fields(line)[2])
	}
	require.Contains(t, got, "/proc/1/task/1/status")
	require.Subset(t, strings.Fields(want), got)

	require.NotEmpty(t, r.list(wire.List{Path: "/proc/1/fd", Privileged: true}))
	own := strings.TrimSpace(r.shell("mkdir fd; echo 'Tgid:\t1' >status; touch fd/a; sleep 100 & echo $!"))
	r.eventually(func() bool { return r.sleepers(100) == 1 })
	require.Len(t, r.list(wire.List{Path: "/proc/" + own + "/fd"}), 3)
	require.Len(t, r.list(wire.List{Path: "fd"}), 1)
}
