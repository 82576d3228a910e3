package disk

const (
	// slack is what a runner over its limit may still write unpunished, such as a shell's history while it is cleared.
	slack = 1 << 20
	// maxStrikes is how often a runner over its limit may be caught writing more. Only its end stops a background process.
	maxStrikes = 3
)

// usage is what is known of one runner's files.
type usage struct {
	limit, size int64
	// ceiling is the size above which it is caught; it exceeds limit only while size does.
	ceiling int64
	strikes int
}

type action int

const (
	leave action = iota
	cancelPrograms
	endRunner
)

// judge takes a new measurement.
func judge(u usage, size int64) (usage, action) {
	switch {
	case size <= u.limit:
		return usage{limit: u.limit, size: size, ceiling: u.limit}, leave
	case size <= u.ceiling:
		return u.rebased(size), leave
	}
	u.strikes++
	u.size, u.ceiling = size, size+slack
	if u.strikes > maxStrikes {
		return u, endRunner
	}
	return u, cancelPrograms
}

// rebased lowers the ceiling after files were deleted, and never raises it.
func (u usage) rebased(size int64) usage {
	u.size, u.ceiling = size, min(u.ceiling, size+slack)
	return u
}
