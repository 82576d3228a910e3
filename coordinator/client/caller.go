package client

// Caller is whom a token stands for.
type Caller struct {
	Name string `json:"name"`
	Role Role   `json:"role"`
	// Environments are those that a client may use. None stands for all.
	Environments []int `json:"environments,omitempty"`
	// MaxRunners and MaxStoreMB are its quotas. 0 is no limit.
	MaxRunners int `json:"maxRunners,omitempty"`
	MaxStoreMB int `json:"maxStoreMb,omitempty"`
}

// Of returns a client with which an admin reaches the snapshots and blobs of the token with that name, and lists its runners. A
// claim or a run must then name one of those snapshots, and its runner is the admin's. An empty name stands for one's own.
func (c *Client) Of(caller string) *Client {
	other := *c
	other.named = caller
	return &other
}

// Role says what a caller may do.
type Role string

// The roles.
const (
	RoleAdmin    Role = "admin"
	RoleClient   Role = "client"
	RoleObserver Role = "observer"
)

// Quota names the setting of a token that a request would have passed.
type Quota string

// The quotas.
const (
	QuotaRunners Quota = "max_runners"
	QuotaStore   Quota = "max_store_mb"
)
