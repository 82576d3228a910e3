package disk

const (
	// tolerance is what a runner over its limit may still write, such as a shell's history while a user deletes files.
	tolerance = 1 << 20
	// maxCancellations is how often in a row a runner's programs are cancelled before the runner is ended. A process in
	// the background outlives every cancellation, and only that stops it.
	maxCancellations = 3
)

// usage is what is known of one runner's files, in bytes.
type usage struct {
	limit, size int64
	// threshold is the size above which the watcher acts. It is the limit, or for a runner that is already over that, a
	// little more than its size. So programs can still run there to delete files.
	threshold int64
	// cancellations counts those since the runner was last within its limit.
	cancellations int
}

type action int

const (
	leave action = iota
	cancelPrograms
	endRunner
)

// judge takes a new measurement.
func judge(u usage, size int64) (usage, action) {
	u.size = size
	switch {
	case size <= u.limit:
		u.threshold, u.cancellations = u.limit, 0
		return u, leave
	case size <= u.threshold:
		u.threshold = min(u.threshold, size+tolerance) // deleting some files gives no room to write new ones
		return u, leave
	}
	u.threshold = size + tolerance
	if u.cancellations++; u.cancellations > maxCancellations {
		return u, endRunner
	}
	return u, cancelPrograms
}
