package cli

import (
	"maps"
	"slices"
	"strings"
)

// footnotes holds, for each remark below a table, the rows that it is about. So what holds for 500 nodes is said once.
type footnotes map[string][]string

// add leaves out a remark that has no text.
func (f footnotes) add(row, topic, remark string) {
	if remark != "" {
		f[topic+remark] = append(f[topic+remark], row)
	}
}

func (f footnotes) render(t *text) {
	for _, remark := range slices.Sorted(maps.Keys(f)) {
		t.linef("* %s: %s", strings.Join(f[remark], ", "), remark)
	}
}
