package hostile

import (
	_ "embed"
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
)

//go:embed testdata/inventory.py
var inventoryScript string

func (r runner) snapshot() string {
	r.t.Helper()
	snapshot, err := r.api.CreateSnapshot(r.ctx, r.id, client.SnapshotRequest{})
	require.NoError(r.t, err)
	return snapshot.ID
}

func (e environment) fork(snapshotID string) runner {
	e.t.Helper()
	claim, err := e.api.Claim(e.ctx, client.ClaimRequest{EnvironmentID: e.id, SnapshotID: snapshotID})
	require.NoError(e.t, err)
	return runner{e, claim.RunnerID}
}

// inventory describes the folders that these tests change.
func (r runner) inventory() string {
	r.t.Helper()
	return r.outputOf(client.Program{Args: []string{"python3", "-Bc", inventoryScript, "/workspace", "/var", "/opt", "/srv"}, Privileged: true})
}

// generations are scripts for root. Each changes what the image and those before it have left.
var generations = []string{`
	mkdir -p tree/sub doomed/sub replaced .hidden; echo a >tree/sub/a; echo b >doomed/sub/b; echo c >replaced/c; echo d >plain
	echo id >setuid; chown 1000:7 setuid; chmod 6751 setuid; touch -d '2001-02-03 04:05:06.123456789' setuid
	ln tree/sub/a twin; ln -s /etc/shadow out; ln -s ../../.. tree/up; chown -h 1000 out; mkfifo pipe; touch $'\xff\n\x01' -- -rf
	truncate -s 1T holes; echo middle | dd of=holes bs=1M seek=500 conv=notrunc status=none
	python3 -Bc 'import os, socket; os.setxattr("plain", "user.note", b"\0\xff"); os.setxattr("tree", "user.overlay.opaque", b"y"); socket.socket(socket.AF_UNIX).bind("socket")'
	rm -r /var/log /var/lib/dpkg/status /srv; mkdir /var/log; echo new >/var/log/only; echo file >/srv; chmod 711 / /opt`, `
	rm -r doomed/sub replaced plain /srv /var/log/only; echo file >replaced; mkdir plain /srv; echo more >>setuid; echo e >tree/sub/e
	rm -r /var/lib/dpkg; chmod 700 .hidden`, `
	rm replaced out; mkdir replaced /var/lib/dpkg; mv pipe renamed`,
}

func TestAForkHasExactlyItsParentsFilesAtAnyDepth(t *testing.T) {
	t.Parallel()
	r := claimIn(t, client.SandboxDirect, defaults())
	for generation, script := range generations {
		r.asRoot("set -e" + script)
		before, fork := r.inventory(), r.fork(r.snapshot())
		require.Equal(t, before, fork.inventory(), "generation %d", generation)
		require.Equal(t, before, r.inventory(), "packing changes nothing")
		require.Equal(t, "711 middle", fork.output(`echo $(stat -c %a /) $(dd if=holes bs=1M skip=500 count=1 status=none | head -n1)`))
		r = fork
	}
	require.Empty(t, r.output("ls -A doomed /var/log | grep -v -e : -e '^$' || true"), "a deletion that hides nothing is not listed")
}

// Unlike mv, os.rename does not fall back to a copy.
const rename = `rename() { python3 -Bc 'import os, sys; os.rename(*sys.argv[1:])' "$@"; }; set -e; `

func TestAForkRenamesFoldersAndPassesThemOn(t *testing.T) {
	t.Parallel()
	r := claimIn(t, client.SandboxDirect, defaults())
	r.asRoot(`mkdir -p a/b/c gone/x left right empty; for f in a/1 a/b/2 a/b/3 a/b/c/4 gone/x/5 left/6 right/7 /var/lib/8; do echo $f >$f; done; rm -r /var/lib/apt`)
	r = r.fork(r.snapshot())
	r.asRoot(rename + `rename a moved; rm moved/b/3; echo new >moved/b/9; rename moved/b moved/beside; mkdir fresh; rename moved/beside/c fresh/deep
		rename gone/x empty; rmdir gone; rename left spare; rename right left; rename spare right; mkdir a; rename /var/lib /opt/lib`)
	const list = "grep -r . a empty fresh left moved right /opt/lib/8 | sort; ls -d /opt/lib/apt /opt/lib/dpkg/status /var/lib 2>/dev/null || true"
	const want = "/opt/lib/8:/var/lib/8\nempty/5:gone/x/5\nfresh/deep/4:a/b/c/4\nleft/7:right/7\nmoved/1:a/1\nmoved/beside/2:a/b/2\n" +
		"moved/beside/9:new\nright/6:left/6\n/opt/lib/dpkg/status"
	fork := r.fork(r.snapshot())
	require.Equal(t, want, fork.output("export LC_ALL=C; "+list))
	require.Equal(t, r.inventory(), fork.inventory())

	step := client.Step{Isolation: client.Fork, Program: client.Program{Command: rename + "rename moved again; cat again/beside/2", Privileged: true}}
	require.Equal(t, "a/b/2", r.stepOutput(step))
}

// The runtime's mounts go with the folder, and a further fork needs a place for its own.
func TestAForkMayRenameAFolderWithMounts(t *testing.T) {
	t.Parallel()
	r := claimIn(t, client.SandboxDirect, defaults())
	for _, script := range []string{"rename /etc /first", "rename /etc /second; ln -s /workspace /etc"} {
		r = r.fork(r.snapshot())
		r.asRoot(rename + script)
	}
	const look = "ls /first/passwd; ls -A /workspace; grep -c ' /etc/hosts ' /proc/self/mountinfo"
	require.Equal(t, "/first/passwd\n1", r.fork(r.snapshot()).asRoot(look))
}

func TestForksShareNoWrite(t *testing.T) {
	t.Parallel()
	parent := claimIn(t, client.SandboxDirect, defaults())
	parent.output("echo parent >file")
	snapshot := parent.snapshot()
	first, second := parent.fork(snapshot), parent.fork(snapshot)
	first.output("echo first >>file; echo first >/workspace/new")
	parent.output("echo later >file")
	require.Equal(t, "parent\nfirst\nfirst", first.output("cat /workspace/file new"))
	require.Equal(t, "file\nparent", second.output("ls; cat file"))
	require.Equal(t, "file\nparent", parent.fork(snapshot).output("ls; cat file"))

	result, err := first.api.RunSteps(first.ctx, first.id, client.StepsRequest{Steps: []client.Step{
		{Program: client.Program{Command: "cat file new"}, Isolation: client.Fork},
		{Program: client.Program{Command: "echo nothing $(ls)"}, Isolation: client.Fresh},
	}})
	require.NoError(t, err)
	require.Equal(t, "parent\nfirst\nfirst\n", result.Steps[0].Stdout)
	require.Equal(t, "nothing\n", result.Steps[1].Stdout)
}

// The driver moves a fork into a new root, and nothing but the files may differ afterwards.
func TestAForkIsConfinedLikeAnyRunner(t *testing.T) {
	const confinement = `cut -d' ' -f5,6 /proc/1/mountinfo | sort; grep -E '^(Cap|Seccomp|NoNewPrivs)' /proc/self/status
		echo $(pwd) $(stat -Lc %d / /proc/1/root /proc/1/cwd . | uniq | wc -l); ls -a /.. /.nereus; cat /etc/hostname`
	t.Parallel()
	parent := claimIn(t, client.SandboxDirect, defaults())
	parent.asRoot("ln -sf /.nereus/supervisor /etc/resolv.conf") // at which only a runner with a network has a mount
	snapshot := parent.snapshot()
	require.Equal(t, parent.asRoot(confinement), parent.fork(snapshot).asRoot(confinement))

	online := putEnvironment(t, networked())
	plain, fork := online.claim(), online.fork(snapshot)
	require.Equal(t, plain.asRoot(confinement+" /etc/resolv.conf"), fork.asRoot(confinement+" /etc/resolv.conf"))
	fork.start(client.Program{Command: greeter})
	require.Equal(t, "hello", greetingAt(fork.record().MappedPorts[0].HostAddress))
	require.Equal(t, "/workspace", fork.cluster.MustNomad(t, "alloc", "exec", "-i=false", fork.record().AllocationID, "pwd"))
}

func TestALinkInThePlaceOfTheWorkingDirectoryIsNotEntered(t *testing.T) {
	t.Parallel()
	parent := claimIn(t, client.SandboxDirect, defaults())
	parent.asRoot("mkdir -p /root/open; chmod 700 /root; echo secret >/root/open/secret; cd /; rmdir workspace; ln -s /root/open workspace")
	require.Equal(t, "/", parent.fork(parent.snapshot()).output("cat secret; pwd -P"))
}

func TestASnapshotCountsTowardTheDiskLimit(t *testing.T) {
	t.Parallel()
	parent := claimIn(t, client.SandboxDirect, defaults())
	parent.output("head -c 30M /dev/zero >first")
	snapshot := parent.snapshot()
	fork := parent.fork(snapshot)
	fork.output("head -c 8M /dev/zero >second")
	full := fork.run("head -c 8M /dev/zero >third")
	require.NotEqual(t, "exited 0", full.Verdict.String())
	require.Contains(t, full.Stderr, "No space left on device")

	// A full runner is a little over its limit, and its files must not be lost for that.
	rescued := fork.fork(fork.snapshot())
	require.Equal(t, "first\nsecond\nthird", rescued.output("ls; rm first"))
	rescued.fork(rescued.snapshot()).output("head -c 20M /dev/zero >fourth")

	small := defaults()
	small.DiskLimit = new(20)
	_, err := parent.api.Claim(parent.ctx, client.ClaimRequest{EnvironmentID: putEnvironment(t, small).id, SnapshotID: snapshot})
	assert.Equal(t, http.StatusRequestEntityTooLarge, client.StatusOf(err))
	require.ErrorContains(t, err, "30 MB, over the runner's disk limit of 20 MB")
}

func TestFilesWithoutBlocksTakeNoneOfAForksDiskLimit(t *testing.T) {
	t.Parallel()
	small := defaults()
	small.DiskLimit = new(20)
	parent := claimIn(t, client.SandboxDirect, small)
	parent.output("head -c 10M /dev/zero >first; seq 2000 | xargs touch; mkdir links; seq -f ../%g 2000 | xargs ln -st links")
	fork := parent.fork(parent.snapshot())
	fork.output("head -c 9M /dev/zero >second")
	require.Contains(t, fork.run("head -c 4M /dev/zero >third").Stderr, "No space left on device")
}

func TestADeepTreeIsKeptOrRefusedByName(t *testing.T) {
	const descend = `python3 -Bc 'import os
for _ in range(%d): os.makedirs("long-name", exist_ok=True); os.chdir("long-name")
%s'`
	t.Parallel()
	parent := claimIn(t, client.SandboxDirect, defaults())
	parent.output(fmt.Sprintf(descend, 1000, `open("bottom", "w")`))
	require.Equal(t, "['bottom']", parent.fork(parent.snapshot()).output(fmt.Sprintf(descend, 1000, "print(os.listdir())")))
	parent.output(fmt.Sprintf(descend, 2100, ""))
	_, err := parent.api.CreateSnapshot(parent.ctx, parent.id, client.SnapshotRequest{})
	require.ErrorContains(t, err, "folders are nested more than 2048 deep")
	parent.works()
}

// The program appends to eight files in turn, so at any one moment their sizes differ by 1 at most.
func TestASnapshotIsOfOneMoment(t *testing.T) {
	t.Parallel()
	parent := claimIn(t, client.SandboxDirect, defaults())
	parent.output("for i in 1 2 3 4 5 6 7 8; do mkdir $i; head -c 2M /dev/urandom >$i/ballast; done")
	parent.start(client.Program{Command: `round() { for i in 1 2 3 4 5 6 7 8; do echo >>$i/count; done; }; round; echo; while :; do round; done`})
	fork := parent.fork(parent.snapshot())
	require.Contains(t, []string{"0", "1"}, fork.output(`sizes=$(stat -c %s */count | sort -n); echo $(($(tail -n1 <<<$sizes) - $(head -n1 <<<$sizes)))`))
	parent.output(`size=$(stat -c %s 1/count); while [ $(stat -c %s 1/count) = $size ]; do :; done`) // it runs on
}
