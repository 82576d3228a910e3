package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
)

// printer writes a command's result, for people or as JSON.
type printer struct {
	out  io.Writer
	json bool
}

func (p printer) print(value any, render func(*text)) error {
	if p.json {
		return json.NewEncoder(p.out).Encode(value)
	}
	var t text
	render(&t)
	_, err := p.out.Write(t.bytes())
	return err
}

// text collects lines, and aligns the cells of neighbouring rows.
type text struct {
	lines bytes.Buffer
}

func (t *text) linef(format string, args ...any) { t.row(fmt.Sprintf(format, args...)) }

// paragraph leaves a line empty, except at the top.
func (t *text) paragraph() {
	if t.lines.Len() > 0 {
		t.row()
	}
}

func (t *text) row(cells ...any) {
	for i, cell := range cells {
		if i > 0 {
			t.lines.WriteByte('\t')
		}
		t.lines.WriteString(printable(fmt.Sprint(cell)))
	}
	t.lines.WriteByte('\n')
}

func (t *text) bytes() []byte {
	var aligned, trimmed bytes.Buffer
	columns := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	_, _ = t.lines.WriteTo(columns) // buffers do not fail
	_ = columns.Flush()
	for line := range bytes.Lines(aligned.Bytes()) {
		trimmed.Write(bytes.TrimRight(line, " \n"))
		trimmed.WriteByte('\n')
	}
	return trimmed.Bytes()
}

// printable escapes what a terminal would act on: commands, labels and causes are written by untrusted users.
func printable(s string) string {
	var safe strings.Builder
	for _, r := range s {
		if unicode.IsGraphic(r) {
			safe.WriteRune(r)
		} else {
			safe.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return safe.String()
}

const absent = "-"

func orAbsent(s string) string {
	if s == "" {
		return absent
	}
	return s
}

func timestamp(at time.Time) string {
	if at.IsZero() {
		return absent
	}
	return at.UTC().Format("2006-01-02 15:04:05.000Z")
}

func age(since time.Time) string {
	if since.IsZero() {
		return absent
	}
	return max(0, time.Since(since)).Round(time.Second).String()
}

func yesNo(yes bool) string {
	if yes {
		return "yes"
	}
	return "no"
}

// short cuts one of Nomad's UUIDs as Nomad's own command line does.
func short(id string) string { return id[:min(len(id), 8)] }

// nonNil keeps an empty result from being null in JSON.
func nonNil[T any](items []T) []T { return append([]T{}, items...) }
