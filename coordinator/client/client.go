// Package client holds the requests and answers of the coordinator's HTTP API, and a client that speaks it.
package client

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
)

// Names that client and coordinator share.
const (
	BasePath          = "/api/v1"
	IdempotencyHeader = "Idempotency-Key"
)

// Client calls one coordinator. It is safe for concurrent use.
type Client struct {
	// HTTP makes the requests. Replace it before the first call, for instance to trust another authority.
	HTTP *http.Client

	address string
	token   string
	// named is the parameter caller of each request, or empty.
	named string
}

// New returns a client of the coordinator at address, such as "http://127.0.0.1:7200". The token may be empty.
func New(address, token string) *Client {
	if !strings.Contains(address, "://") {
		address = "http://" + address
	}
	// The default of two idle connections would make concurrent callers dial for nearly every request.
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, MaxIdleConnsPerHost: 64}
	address = strings.TrimSuffix(strings.TrimSuffix(address, "/"), BasePath)
	return &Client{HTTP: &http.Client{Transport: transport}, address: address, token: token}
}

// Address returns the coordinator's address, without BasePath.
func (c *Client) Address() string { return c.address }

// ErrorCode classifies an answer with a status of 500 or above.
type ErrorCode string

// The error codes.
const (
	NomadUnreachable         ErrorCode = "NOMAD_UNREACHABLE"
	NomadOverload            ErrorCode = "NOMAD_OVERLOAD"
	NomadInternalServerError ErrorCode = "NOMAD_INTERNAL_SERVER_ERROR"
	PrewarmingPoolDepleting  ErrorCode = "PREWARMING_POOL_DEPLETING"
	Unknown                  ErrorCode = "UNKNOWN"
)

// Error is an answer with a status of 400 or above.
type Error struct {
	Status  int       `json:"-"`
	Message string    `json:"message"`
	Code    ErrorCode `json:"errorCode,omitempty"`
	// MissingBlobs is set if the store lacks blobs that the request names. The function MissingBlobs reads it.
	MissingBlobs *[]string `json:"missingBlobs,omitempty"`
	// Quota is set in a 429 that is due to what the caller itself has.
	Quota Quota `json:"quota,omitempty"`
	// FinalSnapshot comes with the 410 of a runner that was claimed with SnapshotOnEnd.
	FinalSnapshot
	// RetryAfter is the header Retry-After, which comes with every refusal for overload. It is 0 without one.
	RetryAfter time.Duration `json:"-"`
}

func (e *Error) Error() string {
	if e.Message == "" {
		return fmt.Sprintf("%d %s", e.Status, http.StatusText(e.Status))
	}
	return fmt.Sprintf("%s (%d)", e.Message, e.Status)
}

// StatusOf returns the HTTP status of the Error in err, or 0 if the coordinator gave none.
func StatusOf(err error) int {
	if refusal, ok := errors.AsType[*Error](err); ok {
		return refusal.Status
	}
	return 0
}

// RetryAfter returns how long to pause before repeating a refused call, or 0 if the coordinator has not said.
func RetryAfter(err error) time.Duration {
	if refusal, ok := errors.AsType[*Error](err); ok {
		return refusal.RetryAfter
	}
	return 0
}

// request describes one call. Its body is either json, encoded, or stream, as it is.
type request struct {
	method, path string
	query        url.Values
	key          string
	json         any
	stream       io.Reader
}

// url refuses the ids that a router would clean out of the path, which then leads to another route.
func (c *Client) url(path string, query url.Values) (string, error) {
	var collection string
	for segment := range strings.SplitSeq(strings.TrimPrefix(path, "/"), "/") {
		switch kind := strings.TrimSuffix(collection, "s"); segment {
		case "":
			return "", fmt.Errorf("the %s id is empty", kind)
		case ".", "..":
			return "", fmt.Errorf("%q is no %s id", segment, kind)
		}
		collection = segment
	}
	if c.named != "" {
		with := url.Values{"caller": {c.named}}
		maps.Copy(with, query)
		query = with
	}
	if len(query) == 0 {
		return c.address + BasePath + path, nil
	}
	return c.address + BasePath + path + "?" + query.Encode(), nil
}

func (c *Client) header() http.Header {
	header := http.Header{}
	if c.token != "" {
		header.Set("Authorization", "Bearer "+c.token)
	}
	return header
}

// send returns a successful response, whose body the caller closes.
func (c *Client) send(ctx context.Context, r request) (*http.Response, error) {
	address, err := c.url(r.path, r.query)
	if err != nil {
		return nil, err
	}
	header, body := c.header(), r.stream
	if r.json != nil {
		var encoded bytes.Buffer
		encoder := json.NewEncoder(&encoded)
		encoder.SetEscapeHTML(false) // else each "<" would count six times toward the limit of a body
		if err := encoder.Encode(r.json); err != nil {
			return nil, fmt.Errorf("encode the request: %w", err)
		}
		body = &encoded
		header.Set("Content-Type", "application/json")
	} else if body != nil {
		header.Set("Content-Type", "application/octet-stream")
	}
	if r.key != "" {
		header.Set(IdempotencyHeader, r.key)
	}
	outgoing, err := http.NewRequestWithContext(ctx, r.method, address, body)
	if err != nil {
		return nil, err
	}
	outgoing.Header = header
	response, err := c.HTTP.Do(outgoing)
	if err != nil {
		return nil, err
	}
	if response.StatusCode >= http.StatusBadRequest {
		defer response.Body.Close()
		return nil, refusalIn(response)
	}
	return response, nil
}

func refusalIn(response *http.Response) *Error {
	refusal := &Error{Status: response.StatusCode}
	if seconds, err := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 31); err == nil {
		refusal.RetryAfter = time.Duration(seconds) * time.Second
	}
	body, _ := io.ReadAll(io.LimitReader(response.Body, 1<<20)) // room for 10,000 missing blobs
	if json.Unmarshal(body, refusal) != nil {
		refusal.Message = strings.TrimSpace(string(body)) // a proxy's words, or none
	}
	return refusal
}

// do makes a call whose answer has no body.
func (c *Client) do(ctx context.Context, r request) error {
	response, err := c.send(ctx, r)
	if err != nil {
		return err
	}
	return response.Body.Close()
}

// stream makes a call whose answer is a stream, which the caller closes.
func (c *Client) stream(ctx context.Context, r request) (io.ReadCloser, error) {
	response, err := c.send(ctx, r)
	if err != nil {
		return nil, err
	}
	return response.Body, nil
}

// ask makes a call whose answer is JSON.
func ask[Answer any](ctx context.Context, c *Client, r request) (Answer, error) {
	var answer Answer
	response, err := c.send(ctx, r)
	if err != nil {
		return answer, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil {
		err = json.Unmarshal(body, &answer)
	}
	if err != nil {
		return answer, fmt.Errorf("read the answer to %s %s: %w", r.method, r.path, err)
	}
	return answer, nil
}

// allPages joins the pages of a list, from the one past after.
func allPages[Item any](after string, page func(after string) (items []Item, next string, err error)) (all []Item, _ error) {
	for {
		items, next, err := page(after)
		if err != nil {
			return nil, err
		}
		if all, after = append(all, items...), next; next == "" {
			return all, nil
		}
	}
}

func get(path string, query url.Values) request {
	return request{method: http.MethodGet, path: path, query: query}
}
