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
	s.ownScore = head(s.oomScore)
	return s
}

// Expendable makes the children that fork starts the first victims of the out-of-memory killer. Without
// CAP_SYS_RESOURCE, inheriting is the only way for another user's process to get that score.
func (s *Self) Expendable(fork func()) {
	_, _ = unix.Write(s.oomScore, []byte("1000"))
	fork()
	_, _ = unix.Write(s.oomScore, s.ownScore)
}

// ResetPeak lowers the kernel's mark of this process's peak memory to the present size, and returns that. A child's
// mark starts from there.
func (s *Self) ResetPeak() int64 {
	_, _ = unix.Write(s.clearRefs, []byte("5"))
	_, resident, _ := bytes.Cut(head(s.statm), []byte(" "))
	return number(resident) * int64(os.Getpagesize())
}

func head(fd int) []byte {
	buffer := make([]byte, 64)
	n, _ := unix.Pread(fd, buffer, 0)
	return buffer[:max(n, 0)]
}
