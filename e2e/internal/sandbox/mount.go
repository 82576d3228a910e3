package sandbox

import (
	"fmt"
	"os"
	"strings"
	"syscall"
)

type mount struct{ point, kind, options string }

// mountsBelow lists the mounts at and below dir, oldest first.
func mountsBelow(dir string) ([]mount, error) {
	table, err := os.ReadFile("/proc/self/mountinfo")
	var found []mount
	for line := range strings.Lines(string(table)) {
		place, system, _ := strings.Cut(strings.TrimSpace(line), " - ")
		if point, fields := strings.Fields(place)[4], strings.Split(system, " "); strings.HasPrefix(point+"/", dir+"/") {
			found = append(found, mount{point: point, kind: fields[0], options: fields[2]})
		}
	}
	return found, err
}

func mountAt(point, source, kind string, flags uintptr) error {
	if err := os.MkdirAll(point, 0o755); err != nil {
		return err
	}
	if err := syscall.Mount(source, point, kind, flags, ""); err != nil {
		return fmt.Errorf("mount %s: %w", point, err)
	}
	return nil
}
