package main

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"time"

	"github.com/creack/pty"

	"nereus/e2e/bench/internal/machine"
)

const transferSize = 100 * megabyte

func megabytesPerSecond(size int, took time.Duration) float64 {
	return float64(size) / megabyte / took.Seconds()
}

type counter int

func (c *counter) Write(p []byte) (int, error) {
	*c += counter(len(p))
	return len(p), nil
}

func measureOutput(b bench) {
	const lineLength, rounds = 80, 3
	const onTerminal = transferSize + transferSize/lineLength // with a carriage return in each line
	command := fmt.Sprintf("yes $(printf %%0%dd 0) | head -c %d", lineLength-1, int(transferSize))
	runner, coordinator := b.runner(), b.Coordinator.PID()
	check(machine.ResetPeak(coordinator))
	before := machine.RSS(coordinator)
	var own, local samples
	for range rounds {
		var received counter
		profile("100 MB", func() int {
			own = append(own, b.execute(runner, command, func(data []byte) { received += counter(len(data)) }))
			return 1
		})
		expect(received == onTerminal, "%d bytes of output arrived", received)
		local = append(local, timed(func() {
			shell := exec.Command("/bin/bash", "-c", command)
			terminal := must(pty.Start(shell))
			defer terminal.Close()
			read, _ := io.Copy(new(counter), terminal) // a terminal ends with an error
			check(shell.Wait())
			expect(read == onTerminal, "%d bytes came from the local terminal", read)
		}))
	}
	printAmounts("100 MB of output on a terminal", "MB/s", megabytesPerSecond(transferSize, own.median()),
		"a local terminal", megabytesPerSecond(transferSize, local.median()), atLeast(0.5))
	printAbsolute("the coordinator's growth meanwhile", float64(machine.PeakRSS(coordinator)-before)/megabyte, target{limit: 32, unit: "MB"})
}

func measureFiles(b bench) {
	const rounds = 3
	content := make([]byte, transferSize)
	must(rand.Read(content))
	alloc, runner := b.stockTasks("stock", 1, true), b.runner()

	var uploads, downloads samples
	profile("100 MB up", func() int {
		for range rounds {
			uploads = append(uploads, timed(func() { check(b.api.Upload(b.ctx, runner, fmt.Sprint("file", len(uploads)), bytes.NewReader(content))) }))
		}
		return rounds
	})
	expect(bytes.Equal(must(b.api.ReadFile(b.ctx, runner, "file2")), content), "the file came back changed")
	machine.Settle()
	profile("100 MB down", func() int {
		downloads = repeat(rounds, func() {
			file := must(b.api.Download(b.ctx, runner, "file2", false))
			defer file.Close()
			expect(must(io.Copy(new(counter), file)) == transferSize, "the download is short")
		})
		return rounds
	})

	upload := timed(func() {
		b.nomadExec(alloc, fmt.Sprintf("head -c %d >file", len(content)), bytes.NewReader(content), io.Discard)
	})
	var received counter // Nomad exec may drop the tail
	download := timed(func() { b.nomadExec(alloc, "cat file", http.NoBody, &received) })
	printAmounts("100 MB download", "MB/s", megabytesPerSecond(transferSize, downloads.median()),
		"Nomad exec", megabytesPerSecond(int(received), download), atLeast(10))
	printAmounts("100 MB upload", "MB/s", megabytesPerSecond(transferSize, uploads.median()),
		"Nomad exec", megabytesPerSecond(transferSize, upload), atLeast(10))
}
