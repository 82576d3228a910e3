package disk

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strconv"
	"time"
)

const measureTimeout = 30 * time.Second

// Measure returns the bytes that the files under these folders take on the disk. The folders are hostile, so it leaves
// them to du, which follows no link and copes with any depth.
func Measure(ctx context.Context, dirs []string) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, measureTimeout)
	defer cancel()
	output, err := exec.CommandContext(ctx, "du", append([]string{"-s", "-x", "-k", "-c"}, dirs...)...).Output()
	lines := bytes.Split(bytes.TrimSpace(output), []byte("\n"))
	total, _, _ := bytes.Cut(lines[len(lines)-1], []byte("\t"))
	// It fails for each file that vanishes under it, and still gives the total.
	kilobytes, parseErr := strconv.ParseInt(string(total), 10, 64)
	if parseErr != nil {
		return 0, fmt.Errorf("run du: %w", errors.Join(err, parseErr))
	}
	return kilobytes << 10, nil
}
