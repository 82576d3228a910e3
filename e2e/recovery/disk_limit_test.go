package recovery_test

import (
	"bytes"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
	"nereus/e2e/internal/scenes"
	"nereus/shared/link"
	"nereus/shared/verdict"
)

const (
	overDiskLimit = "over its disk limit of 40 MB"
	// pacedWriter ends by itself, so that it cannot fill the machine's disk if the limit fails.
	pacedWriter = "for i in $(seq 1500); do head -c 1M /dev/zero >>big; sleep 0.02; done"
)

func TestDiskLimit(t *testing.T) {
	playInEach(t, cluster.Options{CoordinatorEnv: []string{"NEREUS_DISK_LIMIT_MB=40"}}, func(s scene) {
		s.Put(1, scenes.Environment(0))
		s.then("a program that keeps writing is cancelled, and a background process ends the runner", testWritersAtTheDiskLimit)
		s.then("copies work as soon as there is room", testCopiesIntoAFullRunner)
		s.then("a file that is being replaced counts once", testReplacingALargeFile)
		if s.sandbox == link.Direct {
			s.then("the limit is hard", testHardDiskLimit)
			s.then("files are limited too", testLimitOnFiles)
			s.then("the limit outlasts the driver", testDiskLimitWithoutADriver)
			s.then("ten times the memory limit can be written", testWritingMoreThanMemoryHolds)
			s.then("the next runner finds the disk empty", testSlotsDiskIsCleared)
		}
	})
}

func (s scene) copySmallFile(r client.Runner, deleteFirst ...string) error {
	return s.Client.UpdateFiles(s.Ctx, r.ID, client.FileUpdate{Delete: deleteFirst, Copy: []client.File{{Path: "small", Content: []byte("content")}}})
}

func (s scene) requireTooLarge(err error, words string) {
	s.T.Helper()
	require.ErrorContains(s.T, err, words)
	require.Equal(s.T, http.StatusRequestEntityTooLarge, client.StatusOf(err))
}

func (s scene) overfill(r client.Runner) {
	s.T.Helper()
	v := s.Exec(r, "head -c 50M /dev/zero >full; sleep 90").Verdict
	require.Equal(s.T, verdict.Cancelled, v.Reason)
	require.Contains(s.T, v.Cause, overDiskLimit)
	s.requireTooLarge(s.copySmallFile(r), overDiskLimit)
}

// number runs a command that prints one.
func (s scene) number(r client.Runner, command string) int64 {
	s.T.Helper()
	result := s.Exec(r, command)
	number, err := strconv.ParseInt(strings.TrimSpace(result.Stdout), 10, 64)
	require.NoError(s.T, err, "%+v", result)
	return number
}

func asRoot(command string) client.ExecuteRequest {
	return client.ExecuteRequest{Program: client.Program{Command: command, Privileged: true}}
}

func kernelEvidence(v verdict.Verdict) (facts string) {
	for _, evidence := range v.Evidence {
		if evidence.Source == verdict.FromKernel {
			facts += evidence.Fact
		}
	}
	return facts
}

func testWritersAtTheDiskLimit(s scene) {
	runner, neighbour := s.Claim(1), s.Claim(1)
	for range 2 { // the second begins in a runner that is full
		v := s.Exec(runner, pacedWriter).Verdict
		require.Equal(s.T, verdict.Cancelled, v.Reason)
		assert.False(s.T, v.Expected)
		assert.Contains(s.T, v.Cause, overDiskLimit)
		s.Works(runner)
	}
	s.Exec(runner, "rm big")
	s.Must(s.copySmallFile(runner))

	s.Exec(runner, "setsid -f bash -c '"+pacedWriter+"' </dev/null &>/dev/null; until [ -e big ]; do :; done")
	assert.Contains(s.T, s.Ends(runner, verdict.Failed).Cause, overDiskLimit)
	s.Works(neighbour)
	s.Release(neighbour)
}

func testCopiesIntoAFullRunner(s scene) {
	r := s.Claim(1)
	defer s.Release(r)
	s.overfill(r)
	require.Equal(s.T, "exited 0", s.Exec(r, "rm full").Verdict.String())
	s.Must(s.copySmallFile(r))
	s.overfill(r)
	s.Must(s.copySmallFile(r, "full"))
}

func testReplacingALargeFile(s scene) {
	r, neighbour := s.Claim(1), s.Claim(1)
	defer s.Release(r)
	defer s.Release(neighbour)
	content := make([]byte, 30<<20)
	s.Must(s.Client.Upload(s.Ctx, r.ID, "data", bytes.NewReader(content)))
	waiting := s.begin(r, client.Command("echo begun; read"))

	body, sending := io.Pipe()
	uploaded := make(chan error, 1)
	go func() { uploaded <- s.Client.Upload(s.Ctx, r.ID, "data", body) }()
	_, err := sending.Write(content)
	s.Must(err)
	s.Eventually(func(t *assert.CollectT) { assert.GreaterOrEqual(t, s.number(r, "du -sm . | cut -f1"), int64(50)) })
	s.overfill(neighbour) // by the time the driver has caught this one, it has also looked at both copies of the file
	s.Must(sending.Close())
	s.Must(<-uploaded)
	s.Must(waiting.Send(s.Ctx, []byte("\n")))
	v := s.finish(waiting).Verdict
	require.Equal(s.T, "exited 0", v.String())
	assert.Empty(s.T, kernelEvidence(v))

	if s.sandbox == link.Direct {
		s.requireTooLarge(s.Client.Upload(s.Ctx, r.ID, "second", bytes.NewReader(content)), overDiskLimit)
		assert.Less(s.T, s.number(r, "du -sm . | cut -f1"), int64(32), "nothing of a refused file stays")
		return
	}
	waiting = s.begin(r, client.Command("echo begun; read"))
	s.Must(s.Client.Upload(s.Ctx, r.ID, "second", bytes.NewReader(content)))
	require.Contains(s.T, s.finish(waiting).Verdict.Cause, overDiskLimit, "a file that is added counts")
}

func testHardDiskLimit(s scene) {
	for _, tc := range []struct {
		name, command, verdict string
		evidence               string // a pattern
	}{
		{"nearly the whole limit", "head -c 40000K /dev/zero >f && echo stored", "exited 0", "^$"},
		{"a failure with room to spare", "head -c 30M /dev/zero >f; rm f; exit 1", "exited 1", "^$"},
		{"a write", "head -c 1G /dev/zero >f", "exited 1", overDiskLimit},
		{"large writes", "head -c 777K /dev/zero >e; dd if=/dev/zero of=f bs=9M", "exited 1", overDiskLimit},
		{"a refusal that is ignored", "head -c 1G /dev/zero >f; true", "exited 0", overDiskLimit},
		{"fallocate", "fallocate -l 4G f", "exited 1", overDiskLimit},
		{"fallocate that leaves nothing", "fallocate -l 4G f || { rm f; exit 3; }", "exited 3", "disk limit of 40 MB"},
		{"a file that is deleted while open", "exec 3>f; rm f; exec head -c 1G /dev/zero >&3", "exited 1", "disk limit of 40 MB"},
		{"a file that is truncated afterwards", "head -c 1G /dev/zero >f || { : >f; exit 3; }", "exited 3", "disk limit of 40 MB"},
	} {
		s.then(tc.name, func(s scene) {
			r := s.Claim(1)
			defer s.Release(r)
			result := s.Exec(r, tc.command)
			assert.Equal(s.T, tc.verdict, result.Verdict.String())
			assert.Regexp(s.T, tc.evidence, kernelEvidence(result.Verdict))
			assert.Equal(s.T, tc.evidence != "^$", strings.Contains(result.Stdout+result.Stderr, "No space left"), "%+v", result)
			assert.LessOrEqual(s.T, s.number(r, "du -sm . | cut -f1"), int64(42))

			s.Exec(r, "rm -f e f")
			assert.Empty(s.T, kernelEvidence(s.Exec(r, "false").Verdict), "a later program was refused nothing")
		})
	}
	s.then("a program that starts after the refusal is spared", func(s scene) {
		r, neighbour := s.Claim(1), s.Claim(1)
		defer s.Release(r)
		defer s.Release(neighbour)
		require.Equal(s.T, "exited 1", s.Exec(r, "fallocate -l 4G f").Verdict.String())
		s.requireTooLarge(s.copySmallFile(r), overDiskLimit)
		waiting := s.begin(r, asRoot("echo begun; read; rm /usr/bin/make f"))
		s.overfill(neighbour) // the driver has acted on the earlier one by then
		s.Must(waiting.Send(s.Ctx, []byte("\n")))
		require.Equal(s.T, "exited 0", s.finish(waiting).Verdict.String())
	})
}

func testLimitOnFiles(s scene) {
	const (
		fill      = `mkdir d; python3 -c 'for i in range(10**6): open(f"d/{i}", "w")'`
		mostFiles = "files, the most that its disk limit of 40 MB allows"
	)
	r := s.Claim(1)
	defer s.Release(r)
	v := s.Exec(r, fill).Verdict
	assert.Equal(s.T, "exited 1", v.String())
	assert.Contains(s.T, kernelEvidence(v), mostFiles)
	assert.InDelta(s.T, 40<<20/4096, s.number(r, "ls d | wc -l"), 100)
	s.requireTooLarge(s.copySmallFile(r), mostFiles)
	s.Must(s.copySmallFile(r, "d"))

	v = s.Exec(r, fill+"; sleep 90").Verdict
	assert.Equal(s.T, verdict.Cancelled, v.Reason)
	assert.Contains(s.T, v.Cause, mostFiles)
	assert.Equal(s.T, "exited 0", s.Exec(r, "rm -r d").Verdict.String())
}

func testDiskLimitWithoutADriver(s scene) {
	r := s.Claim(1)
	defer s.Release(r)
	root, err := s.RunnerRoot(r.ID)
	s.Must(err)
	writer := s.begin(r, client.Command("echo begun; until [ -e go ]; do sleep 0.05; done; head -c 1G /dev/zero >f; rm go; sleep 90"))
	s.whileAgentIsDown(func() {
		s.Must(os.WriteFile(filepath.Join(root, "workspace/go"), nil, 0o644))
		s.Must(os.Chown(filepath.Join(root, "workspace/go"), 1000, 1000))
		s.Eventually(func(t *assert.CollectT) { assert.NoFileExists(t, filepath.Join(root, "workspace/go")) })
	})
	assert.Contains(s.T, s.finish(writer).Verdict.Cause, overDiskLimit)
	assert.EqualValues(s.T, 41, s.number(r, "echo $(( $(stat -c %s f) >> 20 ))"))
}

const memoryInUse = "cat /sys/fs/cgroup/memory.current /sys/fs/cgroup/memory/memory.usage_in_bytes 2>/dev/null"

func testWritingMoreThanMemoryHolds(s scene) {
	spec := scenes.Environment(0)
	spec.MemoryLimit, spec.DiskLimit = 32, new(400)
	s.Put(2, spec)
	r := s.Claim(2)
	v := s.Exec(r, "head -c 320M /dev/zero >f && cat f >/dev/null").Verdict
	require.Equal(s.T, "exited 0", v.String())
	assert.Empty(s.T, kernelEvidence(v))
	next := s.successorOf(r)
	assert.Less(s.T, s.number(next, memoryInUse), int64(12<<20))
	s.Release(next)
}

// successorOf releases a runner, and claims the next one in its slot. The environment must have no other slot.
func (s scene) successorOf(r client.Runner) client.Runner {
	s.T.Helper()
	s.Release(r)
	s.Rest()
	next := s.Claim(r.EnvironmentID)
	require.Equal(s.T, r.AllocationID, next.AllocationID)
	return next
}

// storedMB returns what a folder's files take on its file system.
func (s scene) storedMB(dir string) int {
	output, err := exec.Command("du", "-sxm", dir).Output()
	s.Must(err)
	size, err := strconv.Atoi(strings.Fields(string(output))[0])
	s.Must(err)
	return size
}

func testSlotsDiskIsCleared(s scene) {
	s.Put(3, scenes.Environment(0))
	r := s.Claim(3)
	const room = "stat -f -c '%a %d' /"
	fresh, stored := s.Exec(r, room).Stdout, s.storedMB(s.node.DriverDir)
	for name, mess := range map[string]string{
		"odd modes and links": "mkdir -p a/b; ln -s / a/root; ln -s " + s.Dir + " a/host; mkfifo a/pipe; chmod 0 a/b a /; rm -r /usr/share; touch /etc/left",
		"a deep tree":         `python3 -c 'import os` + "\n" + `for _ in range(5000): os.mkdir("d"); os.chdir("d")'`,
		"many links":          `python3 -c 'import os` + "\n" + `for i in range(20000): os.link("mine", str(i))'`,
		"a full disk":         "head -c 1G /dev/zero >/full; true",
		"a tolerated excess":  "head -c 1G /dev/zero >/full; sleep 90",
		"an open file":        "exec 3>f; rm f; head -c 30M /dev/zero >&3; setsid -f sleep 900 </dev/null &>/dev/null",
	} {
		s.then(name, func(s scene) {
			v := s.finish(s.begin(r, asRoot("echo begun; "+mess))).Verdict
			require.True(s.T, v.String() == "exited 0" || v.Reason == verdict.Cancelled, "%+v", v)
			r = s.successorOf(r)
			assert.Equal(s.T, fresh, s.Exec(r, room).Stdout)
			assert.Equal(s.T, "755", strings.TrimSpace(s.Exec(r, "test -d /usr/share -a ! -e /etc/left -a ! -e /full && stat -c %a /").Stdout))
			assert.LessOrEqual(s.T, s.storedMB(s.node.DriverDir), stored+2, "the node has its space back")
		})
	}
	s.Release(r)
}

// giveDriverASmallDisk puts the driver's data folder on a file system of its own.
func (s scene) giveDriverASmallDisk() (fill func() (free func())) {
	s.whileAgentIsDown(func() {
		token, err := os.ReadFile(filepath.Join(s.node.DriverDir, "token"))
		s.Must(err)
		fill = s.mountSmallDisk(s.node.DriverDir)
		s.Must(os.WriteFile(filepath.Join(s.node.DriverDir, "token"), token, 0o600))
	})
	return fill
}

// flushSlotDisks writes what runners have written to the node's disk, as the kernel does within half a minute.
func (s scene) flushSlotDisks() error {
	disks, err := filepath.Glob(filepath.Join(s.node.DriverDir, "rootfs/slots/*/disk"))
	if err != nil || len(disks) == 0 {
		return err
	}
	return exec.Command("sync", append([]string{"--file-system"}, disks...)...).Run()
}

func TestNodesDiskRunsShort(t *testing.T) {
	playIn(t, link.Direct, cluster.Options{}, func(s scene) {
		fill := s.giveDriverASmallDisk()
		s.then("runners that lose files when others fill it are ended", func(s scene) { testLostWrites(s, fill) })
		s.then("full runners leave the journal its room", testManyFullRunners)
	})
}

func testLostWrites(s scene, fill func() (free func())) {
	s.Put(1, scenes.Environment(1))
	claimed := s.Claim(1)
	s.Rest(claimed)
	idle := s.Runners(s.T, client.Idle)[0]
	claimedRoot, err := s.RunnerRoot(claimed.ID)
	s.Must(err)
	idleRoot, err := s.RunnerRoot(idle.ID)
	s.Must(err)
	// Blocks that are set aside can be written whatever the ceiling.
	require.Equal(s.T, "exited 0", s.Exec(claimed, "fallocate -l 1M /tmp/content").Verdict.String())
	s.Must(s.flushSlotDisks())

	free := fill()
	// One loses a file's content, and the other only a folder, of which ext4 does not learn at once.
	s.Must(exec.Command("dd", "if=/dev/zero", "of="+filepath.Join(claimedRoot, "tmp/content"), "bs=1M", "count=1", "conv=notrunc,nocreat").Run())
	s.Must(os.Mkdir(filepath.Join(idleRoot, "folder"), 0o755))
	_ = s.flushSlotDisks() // it fails, unless the kernel has tried first
	free()
	const cause = "the node's disk was full or broken"
	assert.Contains(s.T, s.Ends(claimed, verdict.Failed).Cause, cause)
	s.awaitHealth(s.node, true, "")
	for range 3 { // the slots' next runners have new disks
		next := s.Claim(1)
		s.Works(next)
		s.Release(next)
	}
	assert.Contains(s.T, s.Ends(idle, verdict.Failed).Cause, cause)
}

func testManyFullRunners(s scene) {
	const nodeShort = "the node's disk is short of space"
	t, dir := s.T, s.node.DriverDir
	s.Must(syscall.Mount("", dir, "", syscall.MS_REMOUNT, "size=128m"))
	s.Put(1, scenes.Environment(0))
	bystander := s.Claim(1)
	waiting := s.begin(bystander, client.Command("echo begun; read"))
	var runners []client.Runner
	var writers []*client.Stream
	for i := range 4 {
		// Setting blocks aside takes nothing from the node until they are written.
		const write = "while :; do fallocate -l 1G f; dd if=/dev/zero of=f bs=1M conv=notrunc; sleep 0.05; done 2>/dev/null"
		runners = append(runners, s.Claim(1))
		writers = append(writers, s.begin(runners[i], client.Command("echo begun; read; "+write)))
	}
	for _, writer := range writers {
		s.Must(writer.Send(s.Ctx, []byte("\n")))
	}
	for _, writer := range writers {
		v := s.finish(writer).Verdict
		require.Equal(t, verdict.Cancelled, v.Reason)
		assert.Contains(t, v.Cause, nodeShort)
	}
	for _, r := range runners {
		result := s.Exec(r, "head -c 1G /dev/zero >more")
		assert.Equal(t, "exited 1", result.Verdict.String())
		assert.Contains(t, result.Stdout+result.Stderr, "No space left")
		assert.Contains(t, kernelEvidence(result.Verdict), nodeShort)
	}
	s.requireTooLarge(s.Client.Upload(s.Ctx, bystander.ID, "data", bytes.NewReader(make([]byte, 8<<20))), nodeShort)
	s.Must(s.flushSlotDisks())
	var node syscall.Statfs_t
	s.Must(syscall.Statfs(dir, &node))
	assert.InDelta(t, 16, int64(node.Bavail)*node.Bsize>>20, 10, "MB that are free; the reserve is a tenth")

	s.Must(waiting.Send(s.Ctx, []byte("\n")))
	assert.Equal(t, "exited 0", s.finish(waiting).Verdict.String(), "a program that wrote nothing is spared")
	for _, r := range runners {
		s.Release(r)
		s.Ends(r, verdict.Released)
	}
	s.awaitHealth(s.node, true, "")
	s.Eventually(func(t *assert.CollectT) {
		assert.Equal(t, "exited 0", s.Exec(bystander, "head -c 30M /dev/zero >f").Verdict.String())
	})
	s.Works(s.Claim(1))
}
