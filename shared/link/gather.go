package link

import (
	"encoding/binary"
	"net"
)

// A yamux header, by its specification: version (1 byte), type (1), flags (2), stream (4), length (4).
const (
	muxHeaderSize          = 12
	muxData, muxWindow     = 0, 1
	muxOpens, muxAccepts   = 1, 2
	muxTypeAt, muxFlagsAt  = 1, 2
	muxLengthAt, maxGather = 8, 4 << 10
)

// gatherer halves the writes of a short operation, and with them the peer's wake-ups. Yamux writes the opening of a
// stream, its acceptance, each header and each body on their own. None of the first three is of use to the peer before
// the next write, so they wait for it. That comes soon: an opened stream is written to or closed at once, and an
// acceptance is due only within yamux's time-out, far beyond the next ping.
//
// Only yamux's one sending goroutine writes.
type gatherer struct {
	net.Conn
	held     []byte
	bodyNext bool
}

func (g *gatherer) Write(p []byte) (int, error) {
	isHeader := !g.bodyNext && len(p) == muxHeaderSize
	g.bodyNext = isHeader && p[muxTypeAt] == muxData && binary.BigEndian.Uint32(p[muxLengthAt:]) > 0
	if g.bodyNext || isHeader && onlyAnnounces(p) && len(g.held) < maxGather {
		g.held = append(g.held, p...)
		return len(p), nil
	}
	var err error
	if len(p) <= maxGather {
		g.held = append(g.held, p...)
		_, err = g.Conn.Write(g.held)
	} else {
		_, err = (&net.Buffers{g.held, p}).WriteTo(g.Conn)
	}
	g.held = g.held[:0]
	if err != nil {
		return 0, err
	}
	return len(p), nil
}

func onlyAnnounces(header []byte) bool {
	flags := binary.BigEndian.Uint16(header[muxFlagsAt:])
	return header[muxTypeAt] == muxWindow && (flags == muxOpens || flags == muxAccepts)
}
