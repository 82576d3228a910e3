package wire

import "fmt"

// maxProgramRequest bounds a request that holds a Spec. JSON spends up to six bytes on one of the program, and the
// other fields fit a frame.
const maxProgramRequest = 6*MaxProgramSize + MaxPayload

// sizeLimit is how long a message of a kind may be.
func sizeLimit(kind Kind) int {
	if kind == KindPrepare || kind == KindAttach {
		return maxProgramRequest
	}
	return MaxPayload
}

// ReceiveRequest is Receive for the first message of an operation in a runner.
//
// A Prepare or Attach may be too long for one frame. Its JSON then begins in Part frames and ends in a frame of its own
// kind, and ReceiveRequest joins them. A peer from before Part frames answers Unsupported, and runs nothing.
func (c *Conn) ReceiveRequest() (Frame, error) {
	var joined []byte
	for {
		frame, err := c.Receive()
		if err != nil || frame.Kind != KindPart && joined == nil {
			return frame, err
		}
		if joined = append(joined, frame.Payload...); len(joined) > maxProgramRequest {
			return Frame{}, fmt.Errorf("%w: a request is over the limit of %d bytes", ErrProtocol, maxProgramRequest)
		}
		if frame.Kind != KindPart {
			return Frame{frame.Kind, joined}, nil
		}
	}
}

// Handle decodes a request and passes it to its operation. A request that cannot be decoded is Invalid.
func Handle[M Message](frame Frame, operation func(M) error) error {
	request, err := Decode[M](frame)
	if err != nil {
		return Failf(Invalid, "%v", err)
	}
	return operation(request)
}
