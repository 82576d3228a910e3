package client

import (
	"context"
	"net/url"

	"nereus/shared/verdict"
)

// Kind says what an id stands for.
type Kind string

// The kinds.
const (
	KindRunner     Kind = "runner"
	KindTask       Kind = "task" // a plain one
	KindExecution  Kind = "execution"
	KindAllocation Kind = "allocation"
	KindJob        Kind = "job"
)

// Lookup is all that is known of an id.
type Lookup struct {
	ID   string `json:"id"`
	Kind Kind   `json:"kind"`
	// Verdict is that of the execution, or of the newest runner or task. It is absent while that one lives.
	Verdict *verdict.Verdict `json:"verdict,omitempty"`
	Runners []Runner         `json:"runners"`
	Tasks   []Task           `json:"tasks"`
	// Timeline sets the driver's reports beside Nomad's events, oldest first.
	Timeline []verdict.Evidence `json:"timeline"`
}

// Lookup finds a runner, plain task, execution, allocation or job by its id.
func (c *Client) Lookup(ctx context.Context, id string) (Lookup, error) {
	return ask[Lookup](ctx, c, get("/lookup/"+url.PathEscape(id), nil))
}
