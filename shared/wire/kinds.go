package wire

// Version is the protocol's version. A runner keeps its supervisor when the driver is upgraded, so a driver must speak
// every earlier one.
const Version = 1

// The kinds of frame.
const (
	KindFailure Kind = 1
	KindDone    Kind = 2
	KindData    Kind = 3
	KindChunk   Kind = 4
	KindHello   Kind = 5
	KindPart    Kind = 6 // see ReceiveRequest

	KindWatch    Kind = 10
	KindPrepare  Kind = 11
	KindAttach   Kind = 12
	KindControl  Kind = 13
	KindStatus   Kind = 14
	KindAttached Kind = 15
	KindAck      Kind = 16
	KindInputEnd Kind = 17

	KindUpdate   Kind = 30
	KindDelete   Kind = 31
	KindCopy     Kind = 32
	KindUpdated  Kind = 33
	KindList     Kind = 34
	KindEntries  Kind = 35
	KindDownload Kind = 36
	KindFileInfo Kind = 37

	KindExtendedUpdate Kind = 38
	KindListHidden     Kind = 39
	KindUnpack         Kind = 40
	KindPack           Kind = 41
	KindMember         Kind = 42
	KindReenter        Kind = 43
)

// Hello is the supervisor's first frame on each connection. The supervisor always keeps one connection dialled and
// unused, and dials the next when an operation arrives on it.
type Hello struct {
	Version int `json:"version"`
	// StdinFiles says that it knows Spec.StdinFile.
	StdinFiles bool `json:"stdinFiles,omitempty"`
	// Reuses says that a connection on which a Status has answered Prepare or Control takes a further operation.
	Reuses bool `json:"reuses,omitempty"`
	// Reenters says that it knows Reenter.
	Reenters bool `json:"reenters,omitempty"`
	// LacksUser says that the image has no unprivileged account of the name that the supervisor was given.
	LacksUser bool `json:"lacksUser,omitempty"`
}

// Done ends a sequence of frames, or answers an operation that has no result.
type Done struct{}

// Reenter tells a supervisor that has run no program that its root was replaced. It enters its working directory there, and
// answers Done. The connection then takes a further operation.
type Reenter struct{}

func (Reenter) Kind() Kind { return KindReenter }
func (Hello) Kind() Kind   { return KindHello }
func (Done) Kind() Kind    { return KindDone }
