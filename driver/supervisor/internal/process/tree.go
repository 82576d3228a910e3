package process

import "nereus/driver/supervisor/internal/procfs"

// sessions is a set of session ids.
type sessions map[int]bool

func sessionsOf(table []procfs.Process) sessions {
	found := sessions{}
	for _, p := range table {
		found[p.Session] = true
	}
	return found
}

// descendants returns the children of parent that are in none of the foreign sessions, and all below them.
func descendants(table []procfs.Process, parent int, foreign sessions) []procfs.Process {
	children := make(map[int][]procfs.Process, len(table))
	for _, p := range table {
		if p.Parent != parent || !foreign[p.Session] {
			children[p.Parent] = append(children[p.Parent], p)
		}
	}
	var found []procfs.Process
	for next := 0; ; next++ {
		found = append(found, children[parent]...)
		delete(children, parent) // the table is no snapshot, so reused ids could form a circle
		if next == len(found) {
			return found
		}
		parent = found[next].PID
	}
}
