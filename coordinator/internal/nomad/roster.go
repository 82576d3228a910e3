package nomad

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"nereus/coordinator/internal/fleet"
)

const (
	// rosterPrefix is the folder of Nomad variables by which coordinators know of each other.
	rosterPrefix   = "nereus/coordinators/"
	presencePrefix = rosterPrefix + "presence/"
	leadPath       = rosterPrefix + "lead"
	// termsKept is how far back a late write is recognised. Whoever lists one deletes it, long before so many terms pass.
	termsKept = 32
)

// Stage is how far a coordinator has come in its life. It only advances, in this order.
type Stage int

const (
	// Waiting is a successor to which its predecessor has not yet handed over.
	Waiting Stage = iota
	Serving
	// Leaving is a coordinator that shuts down. It leads only while no other can.
	Leaving
	// Replaced is a predecessor that has handed over.
	Replaced
)

// MayLead reports whether a coordinator in this stage may hold the lead.
func (s Stage) MayLead() bool { return s == Serving || s == Leaving }

// OnItsWayOut reports whether a coordinator in this stage will exit once its work is done.
func (s Stage) OnItsWayOut() bool { return s >= Leaving }

// Presence is what a coordinator says of itself.
type Presence struct {
	Instance string    `json:"instance"`
	Release  string    `json:"release"`
	Started  time.Time `json:"started"`
	Host     string    `json:"host"`
	// Address and LinkAddress are those of its listeners on that host.
	Address     string `json:"address"`
	LinkAddress string `json:"linkAddress"`
	// Predecessor is the instance that started it, in a handover.
	Predecessor string `json:"predecessor,omitempty"`
	Stage       Stage  `json:"stage"`
	// Lockless says that its Nomad has no locks, so that nothing shows whether it lives.
	Lockless bool `json:"lockless,omitempty"`
	// Drivers are the ids of those that are linked to it, in order.
	Drivers []string `json:"drivers"`
	// Environments is a digest of the environments as it knows them, and Puts are the latest puts that it knows of.
	Environments string     `json:"environments,omitempty"`
	Puts         []ImagePut `json:"puts,omitempty"`
}

// Equal reports whether both would be stored alike.
func (p Presence) Equal(other Presence) bool { return encode(p) == encode(other) }

// ImagePut is a put of an environment, after which each node must look whether the image's tag has moved.
type ImagePut struct {
	Environment int       `json:"environment"`
	Image       string    `json:"image"`
	At          time.Time `json:"at"`
}

// Member is a stored presence.
type Member struct {
	Presence
	// Joined and Written are the Raft indexes of its first and its latest write.
	Joined, Written uint64
	// Alive says that the coordinator holds a lock.
	Alive bool
}

// Lead says who has led last. It is taken by compare-and-set.
type Lead struct {
	Instance string `json:"instance"`
	// Term is the Raft index of the write that took the lead, so terms rise. It is 0 if nobody has ever led.
	Term    uint64   `json:"-"`
	Earlier []uint64 `json:"earlier"`
}

// endedBefore reports whether a later term had begun before the write with the given Raft index.
func (l Lead) endedBefore(term, index uint64) bool {
	beganBetween := func(other uint64) bool { return term < other && other < index }
	return beganBetween(l.Term) || slices.ContainsFunc(l.Earlier, beganBetween)
}

// Roster is all that Nomad holds about the coordinators.
type Roster struct {
	// Index rises with a change to any variable, also beyond the roster.
	Index   uint64
	Lead    Lead
	Members map[string]Member // by instance
	// Locks says of each whether it is still held.
	Locks map[Lock]bool
}

// Roster reads the roster. It takes from an earlier one what has not changed, so that this is mostly a single request.
func (c *Client) Roster(ctx context.Context, earlier Roster) (Roster, error) {
	variables, index, err := c.variables(ctx, rosterPrefix)
	if err != nil {
		return Roster{}, err
	}
	roster := Roster{Index: index, Lead: earlier.Lead, Members: map[string]Member{}, Locks: map[Lock]bool{}}
	alive, leadIsKnown := map[string]bool{}, false
	for _, variable := range variables {
		if lock, held, ok := parseLock(variable); ok {
			roster.Locks[lock], alive[lock.Instance] = held, held || alive[lock.Instance]
		}
		leadIsKnown = leadIsKnown || variable.Path == leadPath && variable.ModifyIndex == earlier.Lead.Term
	}
	// The lead is read even if the list lacks it, since only that tells a token without rights from an empty roster.
	if !leadIsKnown {
		if roster.Lead, err = c.lead(ctx); err != nil {
			return Roster{}, err
		}
	}
	for _, variable := range variables {
		instance, isPresence := strings.CutPrefix(variable.Path, presencePrefix)
		member, found := earlier.Members[instance]
		if isPresence && member.Written != variable.ModifyIndex {
			if member, found, err = c.member(ctx, instance); err != nil {
				return Roster{}, err
			}
		}
		if found {
			member.Alive = alive[instance]
			roster.Members[instance] = member
		}
	}
	return roster, nil
}

// member takes a presence that this release cannot read for that of a serving coordinator without links. Its lock still
// says whether it lives.
func (c *Client) member(ctx context.Context, instance string) (Member, bool, error) {
	variable, found, err := c.variable(ctx, presencePrefix+instance)
	member := Member{Joined: variable.CreateIndex, Written: variable.ModifyIndex}
	if variable.Items["format"] != format || json.Unmarshal([]byte(variable.Items["presence"]), &member.Presence) != nil {
		member.Presence = Presence{Stage: Serving}
	}
	member.Instance = instance
	return member, found, err
}

func (c *Client) lead(ctx context.Context) (lead Lead, err error) {
	variable, found, err := c.variable(ctx, leadPath)
	if !found {
		return Lead{}, err
	}
	if variable.Items["format"] != format || json.Unmarshal([]byte(variable.Items["lead"]), &lead) != nil {
		return Lead{}, fmt.Errorf("%w: the variable %s is damaged, or from a later release; if none runs, purge it", fleet.ErrNomadRefused, leadPath)
	}
	lead.Term = variable.ModifyIndex
	return lead, nil
}

// TakeLead begins a term. If another has begun since the given one, the error is ErrConflict.
func (c *Client) TakeLead(ctx context.Context, instance string, from Lead) (term uint64, err error) {
	earlier := append(slices.Clone(from.Earlier[max(len(from.Earlier)+1-termsKept, 0):]), from.Term)
	written, err := c.swapVariable(ctx, api.Variable{
		Path: leadPath, ModifyIndex: from.Term, Items: api.VariableItems{"format": format, "lead": encode(Lead{Instance: instance, Earlier: earlier})},
	})
	if err != nil {
		return 0, err
	}
	return written.ModifyIndex, nil
}

// WritePresence stores a presence.
func (c *Client) WritePresence(ctx context.Context, presence Presence) error {
	variable := &api.Variable{Path: presencePrefix + presence.Instance, Items: api.VariableItems{"format": format, "presence": encode(presence)}}
	return c.write(ctx, func(options *api.WriteOptions) error {
		_, _, err := c.api.Variables().Update(variable, options)
		return err
	})
}

// RemovePresence removes any coordinator's presence.
func (c *Client) RemovePresence(ctx context.Context, instance string) error {
	return c.deleteVariable(ctx, presencePrefix+instance)
}
