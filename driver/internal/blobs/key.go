package blobs

import (
	"cmp"
	"strings"

	"nereus/shared/link"
)

// Key is a blob or a snapshot of one caller's runners. Callers share none, since one that arrives at once would show that another
// has used it.
type Key struct {
	Caller string
	Digest link.Digest
}

// Name is that of its file: the digits of the digest, and a dot with the caller unless that is the default.
func (k Key) Name() string {
	if k.Caller == link.DefaultCaller {
		return k.Digest.Hex()
	}
	return k.Digest.Hex() + "." + k.Caller
}

// KeyNamed undoes Name.
func KeyNamed(name string) Key {
	digits, caller, _ := strings.Cut(name, ".")
	return Key{cmp.Or(caller, link.DefaultCaller), link.DigestFromHex(digits)}
}

// Valid says whether its name is safe in a path.
func (k Key) Valid() bool { return k.Digest.Valid() && link.ValidCaller(k.Caller) }
