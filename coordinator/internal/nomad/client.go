// Package nomad is the coordinator's edge to Nomad's HTTP API. Its errors wrap fleet.ErrNomadUnreachable or
// fleet.ErrNomadRefused.
package nomad

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"nereus/coordinator/internal/fleet"
)

const (
	// maxConnections stays well under the 100 that Nomad allows an address.
	maxConnections = 24
	// laneWidth is how many calls of one kind run at once, so that a burst of purges does not hold up dispatches.
	laneWidth      = 4
	requestTimeout = 30 * time.Second
	dialTimeout    = 5 * time.Second
)

// errNotFound marks Nomad's 404.
var errNotFound = errors.New("not found")

// Options shape the jobs of environments.
type Options struct {
	// Template is an operator's job in HCL, whose placement and task settings every environment takes over.
	Template            string
	MemoryReservationMB int
	DiskLimitMB         int
	NodeGrace           time.Duration
}

// Client talks to one namespace of one cluster.
type Client struct {
	api       *api.Client
	namespace string
	options   Options

	dispatches, purges, reads lane
}

type lane chan struct{}

func (l lane) run(ctx context.Context, call func() error) error {
	select {
	case l <- struct{}{}:
		defer func() { <-l }()
		return call()
	case <-ctx.Done():
		return classify(ctx.Err())
	}
}

// New returns a client. The configuration is usually api.DefaultConfig, which reads the NOMAD_* variables.
func New(config *api.Config, options Options) (*Client, error) {
	own := *config
	own.Namespace = cmp.Or(own.Namespace, api.DefaultNamespace)
	if own.Namespace == "*" {
		return nil, errors.New("the Nomad namespace must be a name, not *")
	}
	if !strings.HasPrefix(own.Address, "unix:") {
		own.HttpClient = &http.Client{Transport: &http.Transport{
			Proxy:               http.ProxyFromEnvironment,
			DialContext:         (&net.Dialer{Timeout: dialTimeout}).DialContext,
			TLSClientConfig:     &tls.Config{MinVersion: tls.VersionTLS12},
			TLSHandshakeTimeout: 2 * dialTimeout,
			MaxConnsPerHost:     maxConnections,
			MaxIdleConnsPerHost: maxConnections,
			IdleConnTimeout:     90 * time.Second,
		}}
		if err := api.ConfigureTLS(own.HttpClient, own.TLSConfig); err != nil {
			return nil, fmt.Errorf("configure TLS for Nomad: %w", err)
		}
	}
	client, err := api.NewClient(&own)
	if err != nil {
		return nil, fmt.Errorf("configure Nomad's client: %w", err)
	}
	return &Client{
		api: client, namespace: own.Namespace, options: options,
		dispatches: make(lane, laneWidth), purges: make(lane, laneWidth), reads: make(lane, laneWidth),
	}, nil
}

// Namespace returns the namespace of the environments.
func (c *Client) Namespace() string { return c.namespace }

// Get reads a path, such as "/v1/nodes", from Nomad's leader. An empty namespace is that of the environments. It
// returns false for a 404.
func Get[T any](ctx context.Context, c *Client, namespace, path string) (result T, found bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	_, err = c.api.Raw().Query(path, &result, (&api.QueryOptions{Namespace: namespace}).WithContext(ctx))
	if err = classify(err); errors.Is(err, errNotFound) {
		return result, false, nil
	}
	return result, err == nil, err
}

// list reads a collection, for which even a 404 is a failure and never an empty answer.
func list[T any](ctx context.Context, c *Client, path string) ([]T, error) {
	items, found, err := Get[[]T](ctx, c, "", path)
	if err == nil && !found {
		route, _, _ := strings.Cut(path, "?")
		err = fmt.Errorf("%w: %s is %w", fleet.ErrNomadRefused, route, errNotFound)
	}
	return items, err
}

func (c *Client) write(ctx context.Context, call func(*api.WriteOptions) error) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return classify(call(new(api.WriteOptions).WithContext(ctx)))
}

// signsOfOutage are the words in which an agent that answers says that its servers do not.
var signsOfOutage = []string{"no cluster leader", "no servers", "no known servers", "leadership lost", "not ready to serve",
	"connection refused", "failed to get conn", "no path to region", "eof", "session shutdown"}

func classify(err error) error {
	if err == nil {
		return nil
	}
	response, answered := errors.AsType[api.UnexpectedResponseError](err)
	if !answered || response.StatusCode() == http.StatusTooManyRequests || response.StatusCode() > http.StatusNotImplemented {
		return fmt.Errorf("%w: %w", fleet.ErrNomadUnreachable, err)
	}
	if response.StatusCode() == http.StatusNotFound {
		return fmt.Errorf("%w: %w: %s", fleet.ErrNomadRefused, errNotFound, response.Body())
	}
	for _, sign := range signsOfOutage {
		if response.StatusCode() == http.StatusInternalServerError && strings.Contains(strings.ToLower(response.Body()), sign) {
			return fmt.Errorf("%w: %w", fleet.ErrNomadUnreachable, err)
		}
	}
	return fmt.Errorf("%w: %w", fleet.ErrNomadRefused, err)
}

func forbidden(err error) bool {
	response, answered := errors.AsType[api.UnexpectedResponseError](err)
	return answered && response.StatusCode() == http.StatusForbidden
}
