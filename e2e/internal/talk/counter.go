package talk

import (
	"fmt"
	"strings"
)

// Counter is a command for a detached program. It prints numbered lines until it finds the file "stop", then how many
// it has printed, and exits with 5.
const Counter = `n=0; until [ -e stop ]; do echo $((n++)); sleep 0.1; done; echo "end $n"; exit 5`

// WholeCount returns all that a Counter has printed, if that was as many lines as the output has, and at least one.
func WholeCount(output string) string {
	var want strings.Builder
	lines := max(1, strings.Count(output, "\n")-1)
	for n := range lines {
		fmt.Fprintln(&want, n)
	}
	return fmt.Sprintf("%send %d\n", &want, lines)
}
