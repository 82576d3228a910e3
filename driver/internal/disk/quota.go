package disk

// Quota is the disk of a runner whose writes the kernel refuses beyond a ceiling. Docker's containers have none.
type Quota interface {
	// Usage costs two system calls, however many files there are.
	Usage() (Usage, error)
	// SetCeiling says how many bytes the runner's files may take from now on.
	SetCeiling(bytes int64) error
	// Stored returns how many bytes of the node's disk it takes. That lags behind Usage for bytes that are still in
	// memory, or were only set aside with fallocate.
	Stored() int64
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
