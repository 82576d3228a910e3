package client

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"strconv"
)

// File is a file with its content, or a directory if Path ends in "/".
type File struct {
	Path    string `json:"path"`
	Content []byte `json:"content,omitempty"`
}

// FileUpdate deletes paths, then copies files.
type FileUpdate struct {
	Delete []string `json:"delete,omitempty"`
	Copy   []File   `json:"copy,omitempty"`
}

// FileEntry describes a file as `ls -l` would.
type FileEntry struct {
	Name             string `json:"name"`
	EntryType        string `json:"entryType"`
	LinkTarget       string `json:"linkTarget,omitempty"`
	Size             int64  `json:"size"`
	ModificationTime int64  `json:"modificationTime"` // Unix seconds
	Permissions      string `json:"permissions"`
	Owner            string `json:"owner"`
	Group            string `json:"group"`
}

// FileList answers GET /runners/{id}/files.
type FileList struct {
	Files []FileEntry `json:"files"`
}

// ListRequest selects what ListFiles returns.
type ListRequest struct {
	Path       string // the working directory if empty
	Recursive  bool
	Privileged bool
}

// UpdateFiles deletes and copies files in a runner.
func (c *Client) UpdateFiles(ctx context.Context, runnerID string, update FileUpdate) error {
	return c.do(ctx, request{method: http.MethodPatch, path: runnerPath(runnerID) + "/files", json: update})
}

// ListFiles lists a path in a runner.
func (c *Client) ListFiles(ctx context.Context, runnerID string, list ListRequest) ([]FileEntry, error) {
	query := pathQuery(list.Path, list.Privileged)
	query.Set("recursive", strconv.FormatBool(list.Recursive))
	answer, err := ask[FileList](ctx, c, get(runnerPath(runnerID)+"/files", query))
	return answer.Files, err
}

// Download returns a file's content, which the caller closes. Content that is cut off ends with an error.
func (c *Client) Download(ctx context.Context, runnerID, path string, privileged bool) (io.ReadCloser, error) {
	response, err := c.send(ctx, get(runnerPath(runnerID)+"/files/raw", pathQuery(path, privileged)))
	if err != nil {
		return nil, err
	}
	return response.Body, nil
}

// ReadFile downloads a whole file with the rights of the runner's user.
func (c *Client) ReadFile(ctx context.Context, runnerID, path string) ([]byte, error) {
	content, err := c.Download(ctx, runnerID, path, false)
	if err != nil {
		return nil, err
	}
	defer content.Close()
	return io.ReadAll(content)
}

// Upload streams one file of any size into a runner.
func (c *Client) Upload(ctx context.Context, runnerID, path string, content io.Reader) error {
	return c.do(ctx, request{
		method: http.MethodPut, path: runnerPath(runnerID) + "/files/raw", query: pathQuery(path, false), stream: content,
	})
}

func pathQuery(path string, privileged bool) url.Values {
	query := url.Values{}
	if path != "" {
		query.Set("path", path)
	}
	if privileged {
		query.Set("privilegedExecution", "true")
	}
	return query
}
