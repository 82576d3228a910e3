package main

import (
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"time"

	"nereus/coordinator/client"
	"nereus/e2e/bench/internal/machine"
	"nereus/shared/verdict"
)

// hog notes the time before each page that it touches, so its last note precedes the kernel's decision to kill it.
const hog = `#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>
int main(int argc, char **argv) {
	int file = open("/dev/shm/alive", O_RDWR | O_CREAT, 0600);
	ftruncate(file, sizeof(long));
	volatile long *alive = mmap(0, sizeof(long), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
	if (argc > 1) return printf("%ld", *alive) < 0;
	for (struct timespec now;; *(volatile char *)malloc(4096) = 1) {
		clock_gettime(CLOCK_REALTIME, &now);
		*alive = now.tv_sec * 1000000000 + now.tv_nsec;
	}
}`

func measureOOM(b bench) {
	b.put(0, 64)
	runner := b.claim()
	check(b.api.UpdateFiles(b.ctx, runner, client.FileUpdate{Copy: []client.File{{Path: "hog.c", Content: []byte(hog)}}}))
	b.execute(runner, "cc -o hog hog.c", nil)
	counter := b.killCounter(runner)
	var sinceKill, sinceAlive samples
	for range 21 {
		machine.Settle()
		killed := nextKill(counter)
		stream := must(b.api.Open(b.ctx, runner, client.Command("./hog"), client.AttachOptions{Verdict: true}))
		last := must(stream.Copy(b.ctx, io.Discard, io.Discard))
		told := time.Now()
		check(stream.Close())
		expect(last.Verdict.Reason == verdict.OOMKilled, "the hog ended as %s", last.Verdict)
		alive := must(strconv.ParseInt(must(b.api.Exec(b.ctx, runner, client.Command("./hog last"))).Stdout, 10, 64))
		sinceKill, sinceAlive = append(sinceKill, told.Sub(<-killed)), append(sinceAlive, told.Sub(time.Unix(0, alive)))
	}
	bare := bareMedian()
	printTimes("Out of memory at 64 MB, from the kill to the message, median", sinceKill.median(), "bare", bare, atMost(10))
	printTimes("the same, from the program's last instruction", sinceAlive.median(), "bare", bare, target{})
}

// killCounter returns the file in which the kernel counts a runner's kills, under cgroup v1 or v2.
func (b bench) killCounter(runner string) string {
	cgroups := filepath.Join(must(b.RunnerRoot(runner)), "sys/fs/cgroup")
	if _, err := os.Stat(cgroups + "/memory.events"); err == nil {
		return cgroups + "/memory.events"
	}
	return cgroups + "/memory/memory.oom_control"
}

var killCount = regexp.MustCompile(`oom_kill \d+`)

// nextKill polls the counter, and gives the last time at which it had not yet risen. So it errs on the early side.
func nextKill(counter string) <-chan time.Time {
	read := func() string { return string(killCount.Find(must(os.ReadFile(counter)))) }
	unchanged, before := time.Now(), read()
	expect(before != "", "%s counts no kills", counter)
	killed := make(chan time.Time, 1)
	go func() {
		for asked := time.Now(); read() == before; asked = time.Now() {
			unchanged = asked
			time.Sleep(100 * time.Microsecond)
		}
		killed <- unchanged
	}()
	return killed
}
