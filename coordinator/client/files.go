package client

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"strconv"
)

// Owner says to whom a copy belongs.
type Owner string

// The owners.
const (
	OwnerRoot Owner = "root" // the default
	OwnerUser Owner = "user" // the environment's unprivileged account
)

// File is a file, a symbolic link, or a directory if Path ends in "/".
type File struct {
	Path string `json:"path"`
	// Content, Blob, StdoutOf and LinkTarget exclude each other.
	Content []byte `json:"content,omitempty"`
	// Blob is the digest of a stored blob, "sha256:HEX".
	Blob string `json:"blob,omitempty"`
	// StdoutOf is the index of an earlier step of a run.
	StdoutOf   *int   `json:"stdoutOf,omitempty"`
	LinkTarget string `json:"linkTarget,omitempty"`

	Owner Owner `json:"owner,omitempty"`
	// Mode is octal, such as "0644". By default a file has 0744 and a directory 1777.
	Mode string `json:"mode,omitempty"`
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
	Hidden     bool // dot files too
}

// UploadRequest says what to make of a stream. Owner and Mode are as in a File.
type UploadRequest struct {
	Path  string
	Owner Owner
	Mode  string
}

func (u UploadRequest) query() url.Values {
	query := pathQuery(u.Path, false)
	if u.Owner != "" {
		query.Set("owner", string(u.Owner))
	}
	if u.Mode != "" {
		query.Set("mode", u.Mode)
	}
	return query
}

// UpdateFiles deletes and copies files in a runner.
func (c *Client) UpdateFiles(ctx context.Context, runnerID string, update FileUpdate) error {
	return c.do(ctx, request{method: http.MethodPatch, path: runnerPath(runnerID) + "/files", json: update})
}

// ListFiles lists a path in a runner.
func (c *Client) ListFiles(ctx context.Context, runnerID string, list ListRequest) ([]FileEntry, error) {
	query := pathQuery(list.Path, list.Privileged)
	query.Set("recursive", strconv.FormatBool(list.Recursive))
	if list.Hidden {
		query.Set("hidden", "true")
	}
	answer, err := ask[FileList](ctx, c, get(runnerPath(runnerID)+"/files", query))
	return answer.Files, err
}

// Download returns a file's content, which the caller closes. Content that is cut off ends with an error.
func (c *Client) Download(ctx context.Context, runnerID, path string, privileged bool) (io.ReadCloser, error) {
	return c.stream(ctx, get(runnerPath(runnerID)+"/files/raw", pathQuery(path, privileged)))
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
	return c.UploadFile(ctx, runnerID, UploadRequest{Path: path}, content)
}

// UploadFile is Upload with an owner or a mode.
func (c *Client) UploadFile(ctx context.Context, runnerID string, file UploadRequest, content io.Reader) error {
	return c.do(ctx, request{method: http.MethodPut, path: runnerPath(runnerID) + "/files/raw", query: file.query(), stream: content})
}

// UploadArchive unpacks a tar stream into a directory. An empty path is the working directory, and an empty owner is root.
func (c *Client) UploadArchive(ctx context.Context, runnerID, path string, owner Owner, archive io.Reader) error {
	query := UploadRequest{Path: path, Owner: owner}.query()
	return c.do(ctx, request{method: http.MethodPut, path: runnerPath(runnerID) + "/files/archive", query: query, stream: archive})
}

// DownloadArchive returns a directory as a tar stream, which the caller closes. One that is cut off ends with an error.
func (c *Client) DownloadArchive(ctx context.Context, runnerID, path string, privileged bool) (io.ReadCloser, error) {
	return c.stream(ctx, get(runnerPath(runnerID)+"/files/archive", pathQuery(path, privileged)))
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
