package client

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"time"
)

// SnapshotRequest asks for a snapshot of a runner's files.
type SnapshotRequest struct {
	Labels Labels `json:"labels,omitempty"`
	// ExpiresIn is how many seconds it is kept; 0 is the coordinator's default.
	ExpiresIn int `json:"expiresIn,omitempty"`
	// IdempotencyKey makes a repeated request return the first one's snapshot.
	IdempotencyKey string `json:"-"`
}

// Snapshot is the record of all that a runner had changed in its image's files.
type Snapshot struct {
	ID            string `json:"snapshotId"`
	RunnerID      string `json:"runnerId"`
	EnvironmentID int    `json:"executionEnvironmentId"`
	// Image is the name that the environment gave, and ImageDigest what that stood for. Only a runner of that image can take the files.
	Image       string    `json:"image"`
	ImageDigest string    `json:"imageDigest"`
	Labels      Labels    `json:"labels,omitempty"`
	Size        int64     `json:"size"` // bytes in the store
	Created     time.Time `json:"created"`
	Expires     time.Time `json:"expires"`
}

// FinalSnapshot says what has become of the snapshot that a claim's SnapshotOnEnd asked for. Once the runner has ended,
// exactly one field is set.
type FinalSnapshot struct {
	// SnapshotID is set once it is stored.
	SnapshotID string `json:"snapshotId,omitempty"`
	// SnapshotPending says that it is on its way to the store, and what it waits for.
	SnapshotPending string `json:"snapshotPending,omitempty"`
	// SnapshotError says why there is none.
	SnapshotError string `json:"snapshotError,omitempty"`
}

// DescribeSnapshot puts it in words, or returns nothing if no field is set.
func (f FinalSnapshot) DescribeSnapshot() string {
	switch {
	case f.SnapshotID != "":
		return "its files are in snapshot " + f.SnapshotID
	case f.SnapshotPending != "":
		return "its snapshot is not stored yet: " + f.SnapshotPending
	case f.SnapshotError != "":
		return "it has left no snapshot: " + f.SnapshotError
	default:
		return ""
	}
}

// FinalSnapshotOf returns what a refusal with the status 410 says of the runner's snapshot.
func FinalSnapshotOf(err error) FinalSnapshot {
	if refusal, ok := errors.AsType[*Error](err); ok {
		return refusal.FinalSnapshot
	}
	return FinalSnapshot{}
}

// SnapshotFilter selects snapshots. Its zero value selects all of the caller's.
type SnapshotFilter struct {
	EnvironmentID *int
	RunnerID      string
	Caller        string // the name of a token, for an admin
	Labels        Labels // each must match
	Limit         int    // of one page
	After         string // the Next of the page before
}

// SnapshotPage is a part of a list of snapshots.
type SnapshotPage struct {
	Snapshots []Snapshot `json:"snapshots"`
	Next      string     `json:"next,omitempty"` // empty on the last page
}

func snapshotPath(id string) string { return "/snapshots/" + url.PathEscape(id) }

// CreateSnapshot stores a runner's files. The runner is frozen meanwhile, and then goes on.
func (c *Client) CreateSnapshot(ctx context.Context, runnerID string, snapshot SnapshotRequest) (Snapshot, error) {
	return ask[Snapshot](ctx, c, request{method: http.MethodPost, path: runnerPath(runnerID) + "/snapshots", key: snapshot.IdempotencyKey, json: snapshot})
}

// Snapshot returns a snapshot's record. For one that is unknown or has expired, the error has the status 404.
func (c *Client) Snapshot(ctx context.Context, id string) (Snapshot, error) {
	return ask[Snapshot](ctx, c, get(snapshotPath(id), nil))
}

// DeleteSnapshot removes a snapshot from the store. Runners that began with it keep their files.
func (c *Client) DeleteSnapshot(ctx context.Context, id string) error {
	return c.do(ctx, request{method: http.MethodDelete, path: snapshotPath(id)})
}

// Snapshots returns one page of snapshots.
func (c *Client) Snapshots(ctx context.Context, filter SnapshotFilter) (SnapshotPage, error) {
	query := listQuery(filter.EnvironmentID, filter.Labels, filter.Caller, filter.Limit, filter.After)
	if filter.RunnerID != "" {
		query.Set("runnerId", filter.RunnerID)
	}
	return ask[SnapshotPage](ctx, c, get("/snapshots", query))
}

// AllSnapshots returns the snapshots of every page.
func (c *Client) AllSnapshots(ctx context.Context, filter SnapshotFilter) ([]Snapshot, error) {
	return allPages(filter.After, func(after string) ([]Snapshot, string, error) {
		filter.After = after
		page, err := c.Snapshots(ctx, filter)
		return page.Snapshots, page.Next, err
	})
}
