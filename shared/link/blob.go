package link

import (
	"encoding/hex"
	"strings"

	"nereus/shared/wire"
)

// Digest names a blob by its content: "sha256:" and 64 hexadecimal digits in lower case.
type Digest string

const digestPrefix = "sha256:"

// DigestOf returns the digest for a SHA-256 sum.
func DigestOf(sum []byte) Digest { return DigestFromHex(hex.EncodeToString(sum)) }

// DigestFromHex is the reverse of Hex.
func DigestFromHex(digits string) Digest { return Digest(digestPrefix + digits) }

// Hex returns the digits.
func (d Digest) Hex() string { return strings.TrimPrefix(string(d), digestPrefix) }

// Valid reports whether it is well formed, and so whether Hex is safe as the name of a file.
func (d Digest) Valid() bool {
	sum, err := hex.DecodeString(d.Hex())
	return err == nil && len(sum) == 32 && DigestOf(sum) == d
}

// HoldBlobs stands between a Route and an update whose copies name blobs. The driver answers with a WantBlob for each that
// it neither has nor is getting on another stream, and with Done once it has all. It keeps them until the update is over.
//
// So a blob crosses the link once per node, and a node gets only what a request that was placed on it names.
type HoldBlobs struct {
	Digests []Digest `json:"digests"`
}

// WantBlob is answered like a wire.Download: by FileInfo, Data frames of exactly that size, then Done.
type WantBlob struct {
	Digest Digest `json:"digest"`
}

func (HoldBlobs) Kind() wire.Kind { return KindHoldBlobs }
func (WantBlob) Kind() wire.Kind  { return KindWantBlob }
