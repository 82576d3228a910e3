package files

import (
	"bytes"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// privateNames are the entries of /proc/PID that another user's process can neither open nor read as a link.
var privateNames = []string{
	"cwd", "exe", "root", "fd", "fdinfo", "map_files", "ns",
	"auxv", "environ", "maps", "mem", "numa_maps", "pagemap", "smaps", "smaps_rollup",
}

// isPrivateToSupervisor reports whether the thread acts as the user, and the place is one that the user's programs
// could not look into.
//
// The kernel lets every thread see the private entries of its own process, whichever user the thread acts as. So for
// the supervisor's directories in /proc, under any of their names, the check is made here.
func (p place) isPrivateToSupervisor() bool {
	if !slices.Contains(privateNames, p.name) || unix.Geteuid() == 0 {
		return false
	}
	var fileSystem unix.Statfs_t
	if unix.Fstatfs(p.dir, &fileSystem) != nil || fileSystem.Type != unix.PROC_SUPER_MAGIC {
		return false
	}
	status, err := place{p.dir, "status"}.open(unix.O_RDONLY, 0)
	if err != nil {
		return true // it may be the supervisor's
	}
	defer unix.Close(status)
	head := make([]byte, 512)
	n, err := unix.Read(status, head)
	return err != nil || bytes.Contains(head[:n], fmt.Appendf(nil, "\nTgid:\t%d\n", os.Getpid()))
}
