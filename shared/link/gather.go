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

// gatherer joins yamux's small writes, which halves the system calls of a short operation and the wake-ups of its peer.
//
// Yamux writes four things on their own: the opening of a stream, its acceptance, the header of a data frame, and that
// frame's body. The peer can do nothing with the first three before the next write, so gatherer holds them until then.
// That write comes soon. A stream that was opened is written to or closed at once, and an acceptance leaves with the
// next ping at the latest, long before yamux would time out.
//
// Only yamux's one sending goroutine writes, so there is no lock.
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
