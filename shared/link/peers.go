package link

import (
	"time"

	"nereus/shared/wire"
)

// PeersVersion is the first version in which a driver links to several coordinators.
const PeersVersion = 4

// Notice is what one coordinator tells the others. A driver passes it on as a Report on each of its other links, so that
// coordinators need no connection to each other. The latest of a coordinator replaces its earlier ones. The answer is Done.
type Notice struct {
	Coordinator string `json:"coordinator"`
	// Number rises with each notice of a coordinator, since they may arrive through several drivers.
	Number uint64 `json:"number"`
	// Term is the one in which it leads, or 0.
	Term   uint64   `json:"term,omitempty"`
	Demand []Demand `json:"demand,omitempty"`
}

// Demand is what one coordinator's claims ask of a pool.
type Demand struct {
	Environment int `json:"environment"`
	// Waiting counts the claims that wait, and Patience is how long the last of them still will.
	Waiting  int           `json:"waiting,omitempty"`
	Patience time.Duration `json:"patience,omitempty"`
	// Growth is how far past its size the pool should follow demand.
	Growth int `json:"growth,omitempty"`
	// Problem is why the leader gets no slots for the pool.
	Problem string `json:"problem,omitempty"`
}

// Admit lets every coordinator offer the runners of a slot. Until then none may, since the one that dispatched the slot
// may have decided to purge it. It is answered like Claim.
type Admit struct {
	RunnerID string `json:"runnerId"`
}

// Redial asks a driver to dial the link's address once more, because a successor now listens there. The present link stays
// for as long as its coordinator wants it. The answer is Done.
type Redial struct{}

// Echo asks a driver to send Number as a Report, behind all that it has to report so far. Once that has come, the coordinator
// knows all that the driver had told any other coordinator before. The answer is Done.
type Echo struct {
	Number uint64 `json:"number"`
}

func (Echo) Kind() wire.Kind   { return KindEcho }
func (Notice) Kind() wire.Kind { return KindNotice }
func (Admit) Kind() wire.Kind  { return KindAdmit }
func (Redial) Kind() wire.Kind { return KindRedial }
