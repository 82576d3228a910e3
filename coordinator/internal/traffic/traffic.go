// Package traffic counts the content that passes through a coordinator.
package traffic

import (
	"io"
	"sync/atomic"
)

// Flow is a kind of content on its way into or out of a runner, or the store.
type Flow int

// The flows. Files and programs are in runners, and blobs and snapshots in the store.
const (
	FileIn Flow = iota
	FileOut
	ProgramIn
	ProgramOut
	BlobIn
	BlobOut
	SnapshotIn
	SnapshotOut
	flows
)

// Meter is safe for concurrent use. A nil one counts nothing.
type Meter struct{ bytes [flows]atomic.Int64 }

// Add counts bytes.
func (m *Meter) Add(flow Flow, bytes int) {
	if m != nil {
		m.bytes[flow].Add(int64(bytes))
	}
}

// Total returns the bytes so far.
func (m *Meter) Total(flow Flow) int64 { return m.bytes[flow].Load() }

// Writer counts what is written to w, so that a long transfer shows while it lasts.
func (m *Meter) Writer(flow Flow, w io.Writer) io.Writer { return writer{w, m, flow} }

type writer struct {
	to    io.Writer
	meter *Meter
	flow  Flow
}

func (w writer) Write(content []byte) (int, error) {
	n, err := w.to.Write(content)
	w.meter.Add(w.flow, n)
	return n, err
}
