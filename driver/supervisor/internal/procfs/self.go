package procfs

import (
	"bytes"
	"os"

	"golang.org/x/sys/unix"
)

// Self sets what a child inherits from this process. All of it is best effort: gVisor lacks some of the files.
type Self struct {
	oomScore, clearRefs, statm int
	ownScore                   []byte
}

// OpenSelf opens the files once, which saves most of the cost of using them.
func OpenSelf() *Self {
	open := func(name string, mode int) int {
		fd, _ := unix.Open("/proc/self/"+name, mode|unix.O_CLOEXEC, 0)
		return fd
	}
	s := &Self{
		oomScore:  open("oom_score_adj", unix.O_RDWR),
		clearRefs: open("clear_refs", unix.O_WRONLY),
		statm:     open("statm", unix.O_RDONLY),
	}
	s.ownScore = readStart(s.oomScore)
	return s
}

// WithHighestOOMScore runs fork with the highest out-of-memory score, so that the kernel kills its children before this
// process. The score of another user's process cannot be set afterwards without CAP_SYS_RESOURCE.
func (s *Self) WithHighestOOMScore(fork func()) {
	_, _ = unix.Write(s.oomScore, []byte("1000"))
	fork()
	_, _ = unix.Write(s.oomScore, s.ownScore)
}

// ResetPeak lowers the kernel's high-water mark of this process's memory to its present size, and returns that. A
// child's mark starts from there.
func (s *Self) ResetPeak() int64 {
	_, _ = unix.Write(s.clearRefs, []byte("5"))
	_, resident, _ := bytes.Cut(readStart(s.statm), []byte(" "))
	return leadingNumber(resident) * int64(os.Getpagesize())
}

func readStart(fd int) []byte {
	buffer := make([]byte, 64)
	n, _ := unix.Pread(fd, buffer, 0)
	return buffer[:max(n, 0)]
}
