package link

import (
	"fmt"
	"io"

	"nereus/shared/wire"
)

// SnapshotsVersion is the first version with snapshots of a runner's files, and with Lease.KeepAlive.
const SnapshotsVersion = 6

// ErrNoRoom is the one Unavailable of TakeSnapshot and Restore that trying again on the same node does not mend.
var ErrNoRoom = wire.Failf(wire.Unavailable, "the node's disk has no room for the snapshot")

// Packed describes a snapshot's content, which only drivers read. It comes behind that content.
type Packed struct {
	// Size is the content's, and Bytes what its files count toward a snapshot's limit, each as a block at least.
	Size  int64 `json:"size"`
	Bytes int64 `json:"bytes"`
	// Image and ImageDigest are those of the runner's Task.
	Image       string `json:"image"`
	ImageDigest Digest `json:"imageDigest"`
}

// TakeSnapshot follows a Route. The driver freezes the runner while it packs its files, however slowly the coordinator reads. The
// answer is Data frames and then Packed; see ReceivePacked. The node keeps nothing of it, so it is safe to repeat.
//
// It is Unsupported without a Task.ImageDigest, TooLarge past the limit, and Unavailable if the node's disk has no room. It waits
// for an isolated step, and not for other executions.
type TakeSnapshot struct {
	// Limit bounds Packed.Bytes; 0 is no limit.
	Limit int64 `json:"limit,omitempty"`
}

// Restore follows a Route, and gives a runner the files of its Lease.From. Until then any other operation in it is Unavailable.
// Restore does not confirm the lease, and is safe to repeat, also through another coordinator. If the node neither has the snapshot
// nor is getting it, the driver first sends a WantBlob with its digest. The answer is Done.
//
// It is a Conflict that names both images if they differ, Unsupported without a Task.ImageDigest, TooLarge if the files do not fit
// the runner's disk limit, and Invalid if the content is damaged. After those, release the runner. It is Unavailable if the
// node's disk has no room. Gone may mean that a driver died halfway, and another runner would do.
type Restore struct {
	Packed Packed `json:"packed"`
}

// KeepAlive says what counts as a runner's activity, beside its client's requests.
type KeepAlive string

// WhileExecuting counts a running program. The inactivity timeout then starts when the last has ended.
const WhileExecuting KeepAlive = "execution"

// FinalSnapshot is what has become of a Lease.SnapshotOnEnd. It changes after the runner's end, also once that is settled, and each
// change is reported.
type FinalSnapshot struct {
	State FinalState `json:"state"`
	// ID is set once it is Stored, and Problem once it is Missing.
	ID      string `json:"id,omitempty"`
	Problem string `json:"problem,omitempty"`
}

// Pending reports whether it is on its way to the store. Nil is not.
func (f *FinalSnapshot) Pending() bool { return f != nil && (f.State == Packing || f.State == Spooled) }

// FinalState only advances, and may jump to Missing from any but Stored.
type FinalState string

// The states, in order.
const (
	Packing FinalState = "packing"
	// Spooled waits on its node for a Collect.
	Spooled FinalState = "spooled"
	Stored  FinalState = "stored"
	Missing FinalState = "missing"
)

// Collect asks for one of the snapshots that Node.Spooled counts. Any coordinator may, since a driver hands each to one at a time.
//
//  1. The driver answers Done if it has none to give just now. Otherwise it sends Spool, Data frames and Packed.
//  2. The coordinator stores it, and sends Collected.
//  3. The driver puts that into the runner's record, deletes its copy, and answers Done.
//
// If the stream ends before, as it should while the store is away, the snapshot stays and goes to the back of the line. So one that
// was stored may come again, with the same id.
type Collect struct{}

// Spool introduces a snapshot that has waited on its node.
type Spool struct {
	// ID is a random UUID.
	ID string `json:"id"`
	// Runner is the record at its end, with its lease.
	Runner Task `json:"runner"`
}

// Collected makes a FinalSnapshot Stored under that ID, or else Missing for good with that Problem. A coordinator that refuses a
// snapshot still reads it to its end first.
type Collected struct {
	ID      string `json:"id,omitempty"`
	Problem string `json:"problem,omitempty"`
}

func (Packed) Kind() wire.Kind       { return KindPacked }
func (TakeSnapshot) Kind() wire.Kind { return KindTakeSnapshot }
func (Restore) Kind() wire.Kind      { return KindRestore }
func (Collect) Kind() wire.Kind      { return KindCollect }
func (Spool) Kind() wire.Kind        { return KindSpool }
func (Collected) Kind() wire.Kind    { return KindCollected }

// ReceivePacked writes a snapshot's Data frames to content, and returns the Packed that ends them.
func ReceivePacked(conn *wire.Conn, content io.Writer) (Packed, error) {
	for size := int64(0); ; {
		frame, err := conn.Receive()
		if err != nil {
			return Packed{}, err
		}
		if frame.Kind != wire.KindData {
			packed, err := wire.Decode[Packed](frame)
			if err == nil && packed.Size != size {
				err = fmt.Errorf("%w: a snapshot of %d bytes has brought %d", wire.ErrProtocol, packed.Size, size)
			}
			return packed, err
		}
		size += int64(len(frame.Payload))
		if _, err := content.Write(frame.Payload); err != nil {
			return Packed{}, err
		}
	}
}
