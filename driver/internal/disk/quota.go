package disk

import (
	"math"

	"golang.org/x/sys/unix"
)

// Quota is the disk of a runner whose writes the kernel refuses beyond a ceiling. Docker's containers have none.
type Quota interface {
	// Usage costs two system calls, however many files there are.
	Usage() (Usage, error)
	// SetCeiling says how many bytes the runner's files may take from now on. It does nothing once the sandbox is removed.
	SetCeiling(bytes int64) error
	// Damage returns why files that were written may be lost, if they may.
	Damage() error
	// Stored returns how many bytes of the node's disk it takes. That lags behind Usage for bytes that are still in
	// memory, or were only set aside with fallocate.
	Stored() int64
	// NodeRoom returns how many more bytes all runners together may store on the node's disk. It may be negative.
	NodeRoom() (int64, error)
	// SizeOf returns the bytes that deleting one of the runner's files would free, as far as that can be told.
	SizeOf(path string) int64
}

// Usage is one look at a Quota.
type Usage struct {
	// Bytes are taken by the runner's files, also by those that are deleted but open. Room is left below the ceiling.
	Bytes, Room int64
	// Freed only grows. It counts the bytes that were given back, by deleting or truncating files.
	Freed int64
	// MaxFiles is how many files there can be, and FreeFiles how many more.
	MaxFiles, FreeFiles int64
}

// Margin is how far a ceiling lies above the size at which the watcher acts. So a runner can store its whole limit, and
// one whose write was refused is surely over it: the kernel refuses a write in pieces of up to 2 MB.
const Margin = 2 << 20

// Ceiling returns the ceiling that a runner with that limit begins with. A limit of 0 is none.
func Ceiling(limit int64) int64 {
	if limit == 0 {
		return math.MaxInt64
	}
	return limit + Margin
}

// HighestCeiling returns the most that the watcher ever allows a runner with that limit. Beside the limit there is room
// for a copy that replaces a file, and for a little more after each cancellation.
func HighestCeiling(limit int64) int64 {
	return 2*limit + (maxCancellations+1)*(Margin+tolerance)
}

// AdmitsSnapshot says whether a runner with that limit may begin with a snapshot of that many bytes. That of a full runner is a
// little over the limit, by the margin and by what the watcher has allowed it since. It must still open.
func AdmitsSnapshot(limit, bytes int64) bool { return limit == 0 || bytes <= Ceiling(limit)+limit/16 }

// MayAdmitSnapshot says whether a snapshot is worth unpacking, by its link.Packed.Bytes. Those count a block for each empty file and
// link too, and a full runner may have as many of them as its limit has blocks.
func MayAdmitSnapshot(limit, packedBytes int64) bool { return AdmitsSnapshot(limit, packedBytes-limit) }

// Runners and snapshots leave a tenth of the node's disk free, and at most this much. It is for the journal and for others who
// write there, and for what no ceiling counts: the tables of the slots' disks.
const reserveFraction, maxReserve = 10, 1 << 30

// NodeRoom is Quota.NodeRoom for the disk that holds a folder.
func NodeRoom(dir string) (int64, error) {
	var node unix.Statfs_t
	err := unix.Statfs(dir, &node)
	return int64(node.Bavail)*node.Bsize - min(int64(node.Blocks)*node.Bsize/reserveFraction, maxReserve), err
}
