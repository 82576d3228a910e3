package client

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
)

// Digest returns the name of the blob with that content.
func Digest(content []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(content)) }

// MissingBlobs returns the digests that a refused request has named and the store lacks. Put them, and repeat the request.
func MissingBlobs(err error) []string {
	if refusal, ok := errors.AsType[*Error](err); ok && refusal.MissingBlobs != nil {
		return *refusal.MissingBlobs
	}
	return nil
}

func blobPath(digest string) string { return "/blobs/" + url.PathEscape(digest) }

// PutBlob streams a blob into the store, which refuses it unless it has that digest.
func (c *Client) PutBlob(ctx context.Context, digest string, content io.Reader) error {
	return c.do(ctx, request{method: http.MethodPut, path: blobPath(digest), stream: content})
}

// StoreBlob puts a blob unless the store has it, and returns its digest.
func (c *Client) StoreBlob(ctx context.Context, content []byte) (digest string, err error) {
	digest = Digest(content)
	if _, err = c.BlobSize(ctx, digest); StatusOf(err) == http.StatusNotFound {
		err = c.PutBlob(ctx, digest, bytes.NewReader(content))
	}
	return digest, err
}

// BlobSize returns a blob's size, and counts as a use. For a missing one, the error has the status 404.
func (c *Client) BlobSize(ctx context.Context, digest string) (int64, error) {
	response, err := c.send(ctx, request{method: http.MethodHead, path: blobPath(digest)})
	if err != nil {
		return 0, err
	}
	return response.ContentLength, response.Body.Close()
}

// Blob returns a blob's content, which the caller closes. Content that is cut off or damaged ends with an error.
func (c *Client) Blob(ctx context.Context, digest string) (io.ReadCloser, error) {
	return c.stream(ctx, get(blobPath(digest), nil))
}

// DeleteBlob removes a blob from the store.
func (c *Client) DeleteBlob(ctx context.Context, digest string) error {
	return c.do(ctx, request{method: http.MethodDelete, path: blobPath(digest)})
}
