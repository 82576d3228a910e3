package client

import (
	"context"
	"net/url"
)

// Job is the true state of a Nomad job that uses the driver.
type Job struct {
	ID        string `json:"id"`
	Namespace string `json:"namespace"`
	Type      string `json:"type"`
	Stopped   bool   `json:"stopped"`
	// Placed says that all that can be placed is placed.
	Placed bool       `json:"placed"`
	Groups []JobGroup `json:"groups"`
	Tasks  []Task     `json:"tasks"`
}

// JobGroup counts one task group's allocations.
type JobGroup struct {
	Name     string `json:"name"`
	Unplaced int    `json:"unplaced"`
	Starting int    `json:"starting"`
	Running  int    `json:"running"`
	// Stopping counts those that Nomad wants gone and whose end nobody has reported.
	Stopping int `json:"stopping"`
	Complete int `json:"complete"`
	Failed   int `json:"failed"`
	Lost     int `json:"lost"`
	Unknown  int `json:"unknown"`
	// Problem is why some are unplaced.
	Problem string `json:"problem,omitempty"`
}

// Job returns a job's counts, placement and verdicts. An empty namespace is the coordinator's.
func (c *Client) Job(ctx context.Context, namespace, id string) (Job, error) {
	query := url.Values{}
	if namespace != "" {
		query.Set("namespace", namespace)
	}
	return ask[Job](ctx, c, get("/jobs/"+url.PathEscape(id), query))
}
