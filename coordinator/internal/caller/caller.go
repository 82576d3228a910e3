// Package caller says who has sent a request, and what is theirs.
package caller

import (
	"slices"

	"nereus/shared/link"
)

// Role is a kind of caller.
type Role string

// The roles.
const (
	Admin    Role = "admin"    // may do all
	Client   Role = "client"   // uses its environments, and what it has claimed or stored itself
	Observer Role = "observer" // reads status and metrics
)

// Roles lists them all.
var Roles = []Role{Admin, Client, Observer}

// Caller is whoever has a token. Runners and stored content belong to the name, so they outlast the token.
type Caller struct {
	Name string
	Role Role
	// Environments are those that a client may use. None stands for all.
	Environments []int
	// MaxRunners and MaxStoreMB are its quotas. 0 is no limit.
	MaxRunners, MaxStoreMB int
}

// Default is the caller with the single token, and everybody where no token is set.
var Default = Caller{Name: link.DefaultCaller, Role: Admin}

// MayUse reports whether an environment is open to the caller.
func (c Caller) MayUse(environment int) bool {
	return len(c.Environments) == 0 || slices.Contains(c.Environments, environment)
}

// Owns reports whether the caller may act on what belongs to a name.
func (c Caller) Owns(owner string) bool {
	return c.Role == Admin || c.Role == Client && c.Name == owner
}

// Sees reports whether the caller may learn of a runner or plain task.
func (c Caller) Sees(task link.Task) bool { return c.Owns(task.Caller()) }
