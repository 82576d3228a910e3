// Standin is a supervisor that breaks the protocol, in the way that the path of a listing names.
package main

import (
	"bytes"
	"fmt"
	"net"
	"os"

	"nereus/shared/wire"
)

// badFrames are sent over and over, in answer to a listing of the path that is their key.
var badFrames = map[string][]byte{
	"garbage": []byte("\xf0\x00\x00\x00\x07garbage"),
	"huge":    {byte(wire.KindEntries), 0xff, 0xff, 0xff, 0xff},
	"endless": {byte(wire.KindEntries), 0, 0, 0, 2, '[', ']'},
}

func main() {
	for {
		socket, err := net.Dial("unix", os.Args[2])
		if err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		conn := wire.NewConn(socket)
		_ = conn.Send(wire.Hello{Version: wire.Version})
		if list, err := wire.Expect[wire.List](conn); err == nil {
			for err == nil {
				_, err = socket.Write(bytes.Repeat(badFrames[list.Path], 1000))
			}
		}
	}
}
