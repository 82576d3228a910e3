package handover

import (
	"context"
	"encoding/json"
	"net"
	"os"
	"syscall"
	"time"
)

// The two processes are often of different versions. They take turns, with one line of JSON each:
//
//	predecessor: Offer                  successor: report, once it could serve
//	predecessor: order with Drivers     successor: report, once they have linked (not at all, once or twice)
//	predecessor: order with TakeOver
const (
	// format is raised by a change that an older successor would get wrong.
	format = 1
	// successorVariable tells a process that it has been started with the descriptors below.
	successorVariable = "NEREUS_SUCCESSOR"
)

const (
	channelDescriptor = 3 + iota
	lifelineDescriptor
	firstSocketDescriptor
)

// Offer is what a successor learns of its predecessor.
type Offer struct {
	Instance string `json:"instance"`
	// Ready says that the predecessor has read the environments, so that a successor which cannot would be worse.
	Ready bool `json:"ready"`
	// Peers says that other coordinators serve too.
	Peers   bool     `json:"peers,omitempty"`
	Sockets []Socket `json:"sockets"`
}

// opening is the first message.
type opening struct {
	Offer
	Format   int  `json:"format"`
	Lifeline bool `json:"lifeline"`
}

type order struct {
	Drivers  []string `json:"drivers,omitempty"`
	TakeOver bool     `json:"takeOver,omitempty"`
}

// Links says which of the drivers that were sent to a successor have not reached it.
type Links struct {
	Missing []string `json:"missing,omitempty"`
	// Refusal is why the latest handshake failed, if one did.
	Refusal string `json:"refusal,omitempty"`
}

type report struct {
	Links
	// Problem is why the successor gives up.
	Problem string `json:"problem,omitempty"`
}

// channel is one end of the connection between the two.
type channel struct {
	conn    net.Conn
	decoder *json.Decoder
}

// openChannel closes the file.
func openChannel(file *os.File) (channel, error) {
	defer file.Close()
	conn, err := net.FileConn(file)
	return channel{conn, json.NewDecoder(conn)}, err
}

func (c channel) send(message any) error { return json.NewEncoder(c.conn).Encode(message) }

func (c channel) receive(ctx context.Context, message any) error {
	defer context.AfterFunc(ctx, func() { _ = c.conn.SetDeadline(time.Now()) })()
	return c.decoder.Decode(message)
}

func socketPair() (ours, theirs *os.File, err error) {
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	return own(pair[0]), own(pair[1]), nil
}

// own keeps a descriptor from passing to a successor unasked.
func own(descriptor int) *os.File {
	syscall.CloseOnExec(descriptor)
	return os.NewFile(uintptr(descriptor), "handover")
}
