package link

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"time"

	"nereus/shared/wire"
)

// ErrSecret says that the two sides hold different secrets.
var ErrSecret = errors.New("the link secrets of driver and coordinator differ")

// Identity is what a driver brings to a link.
type Identity struct {
	// Token is random, kept on the node and shown only to the coordinator. Its hash is the driver's public id, so that
	// a node which knows the secret and another's id still cannot pose as it.
	Token   string
	Release string
}

// DriverID returns the public id that belongs to a token.
func DriverID(token string) string {
	sum := sha256.Sum256([]byte(token))
	return hex.EncodeToString(sum[:16])
}

// Peer is a driver as the coordinator has verified it.
type Peer struct {
	DriverID string
	Release  string
	// Version is the one that the link speaks.
	Version int
}

// Resumes reports whether the driver follows Welcome.Resume. One that does not drops the endings of executions while it
// is unlinked.
func (p Peer) Resumes() bool { return p.Version >= 2 }

// Welcome is the last of the handshake's four messages: the driver's hello, the coordinator's challenge, which also proves
// that it has the secret, the driver's proof, and this.
type Welcome struct {
	// Coordinator is an id that is new with each start. A driver keeps one link for each.
	Coordinator string `json:"coordinator"`
	// Grace is how long the coordinator waits for an unlinked node, and so how long a client may wait for its program.
	Grace time.Duration `json:"grace"`
	// Resume, if set, asks for the endings that the coordinator has missed.
	Resume *Resume `json:"resume,omitempty"`
}

type hello struct {
	Version int    `json:"version"`
	Nonce   string `json:"nonce"`
}

type challenge struct {
	Version int    `json:"version"`
	Nonce   string `json:"nonce"`
	MAC     []byte `json:"mac"`
}

type proof struct {
	MAC     []byte `json:"mac"`
	Token   string `json:"token"`
	Release string `json:"release"`
}

func (hello) Kind() wire.Kind     { return KindHello }
func (challenge) Kind() wire.Kind { return KindChallenge }
func (proof) Kind() wire.Kind     { return KindProof }
func (Welcome) Kind() wire.Kind   { return KindWelcome }

// sign proves knowledge of the secret without sending it. The role keeps one side's proof from serving as the other's.
func sign(secret, role, driverNonce, coordinatorNonce string) []byte {
	mac := hmac.New(sha256.New, []byte(secret))
	mac.Write(fmt.Appendf(nil, "%q%q%q", role, driverNonce, coordinatorNonce))
	return mac.Sum(nil)
}

func (s *Session) greetCoordinator(secret string, self Identity) (Welcome, error) {
	conn := s.Reports
	nonce := rand.Text()
	if err := conn.Send(hello{Version, nonce}); err != nil {
		return Welcome{}, err
	}
	theirs, err := wire.Expect[challenge](conn)
	if err != nil {
		return Welcome{}, err
	}
	if !hmac.Equal(theirs.MAC, sign(secret, "coordinator", nonce, theirs.Nonce)) {
		_ = conn.Send(wire.Failf(wire.Invalid, "%v", ErrSecret)) // only so that its log names the cause too
		return Welcome{}, ErrSecret
	}
	s.trustPeer(theirs.Version)
	if err := conn.Send(proof{sign(secret, "driver", nonce, theirs.Nonce), self.Token, self.Release}); err != nil {
		return Welcome{}, err
	}
	return wire.Expect[Welcome](conn)
}

func (s *Session) greetDriver(secret string, welcome func(Peer) Welcome) (Peer, error) {
	conn := s.Reports
	theirs, err := wire.Expect[hello](conn)
	if err != nil {
		return Peer{}, err
	}
	if theirs.Version < 1 {
		return Peer{}, fmt.Errorf("%w: link version %d", wire.ErrProtocol, theirs.Version)
	}
	nonce := rand.Text()
	if err := conn.Send(challenge{Version, nonce, sign(secret, "coordinator", theirs.Nonce, nonce)}); err != nil {
		return Peer{}, err
	}
	answer, err := wire.Expect[proof](conn)
	if err != nil {
		return Peer{}, err
	}
	if !hmac.Equal(answer.MAC, sign(secret, "driver", theirs.Nonce, nonce)) {
		return Peer{}, ErrSecret
	}
	s.trustPeer(theirs.Version)
	peer := Peer{DriverID(answer.Token), answer.Release, s.Version}
	return peer, conn.Send(welcome(peer))
}
