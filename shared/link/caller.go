package link

import (
	"fmt"
	"regexp"
	"strings"
)

// DefaultCaller is the name of whoever calls a coordinator with the single token, or one that needs none. So it also owns
// the leases that an older coordinator has asked for.
const DefaultCaller = "default"

var callerName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`)

// ValidCaller reports whether a caller's name is well formed, and so safe in the name of a file.
func ValidCaller(name string) bool { return callerName.MatchString(name) }

// ClaimID returns the id of one attempt at a claim, whose own id has no slash.
//
// The caller's name is a part of it, and no field of the lease, because an older driver or coordinator would drop a field
// that it does not know, and the runner would then change hands. All of them keep the id as it is.
func ClaimID(claim string, attempt int, caller string) string {
	return fmt.Sprintf("%s/%d/%s", claim, attempt, caller)
}

// Claim returns the id of the claim that the lease was an attempt at.
func (l Lease) Claim() string {
	claim, _, _ := strings.Cut(l.ClaimID, "/")
	return claim
}

// Caller returns the name of the lease's owner.
func (l Lease) Caller() string {
	_, rest, _ := strings.Cut(l.ClaimID, "/")
	if _, name, _ := strings.Cut(rest, "/"); name != "" {
		return name
	}
	return DefaultCaller
}

// Caller returns the name of a runner's owner. It is empty for a task that nobody has claimed.
func (t Task) Caller() string {
	if t.Lease == nil {
		return ""
	}
	return t.Lease.Caller()
}
