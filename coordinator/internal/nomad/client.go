// Package nomad makes the coordinator's calls to Nomad's HTTP API. Its errors wrap fleet.ErrNomadUnreachable or
// fleet.ErrNomadRefused.
package nomad

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/nomad/api"

	"nereus/coordinator/internal/fleet"
)

const (
	// maxConnections stays well under the 100 that Nomad allows an address.
	maxConnections = 24
	// maxCallsOfAKind bounds dispatches, purges and reads apart, so that a burst of purges does not hold up dispatches.
	maxCallsOfAKind = 4
	requestTimeout  = 30 * time.Second
	dialTimeout     = 5 * time.Second
)

// Options mostly shape the jobs of environments.
type Options struct {
	// Template is an operator's job in HCL, whose placement and task settings every environment takes over.
	Template            string
	MemoryReservationMB int
	// DiskLimitMB is for environments that set none.
	DiskLimitMB int
	Ceilings    fleet.Ceilings
	NodeGrace   time.Duration
	Log         hclog.Logger
}

// Client talks to one namespace of one cluster.
type Client struct {
	api       *api.Client
	transport renewingTransport // zero for a unix socket
	namespace string
	options   Options

	dispatches, purges, reads callLimit
}

// callLimit holds a token for each call under way.
type callLimit chan struct{}

func (l callLimit) run(ctx context.Context, call func() error) error {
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
	adjusted := *config
	adjusted.Namespace = cmp.Or(adjusted.Namespace, api.DefaultNamespace)
	if adjusted.Namespace == "*" {
		return nil, errors.New("the Nomad namespace must be a name, not *")
	}
	var transport renewingTransport
	if !strings.HasPrefix(adjusted.Address, "unix:") {
		var err error
		if transport, err = newTransport(*cmp.Or(adjusted.TLSConfig, &api.TLSConfig{}), cmp.Or(options.Log, hclog.NewNullLogger())); err != nil {
			return nil, fmt.Errorf("configure TLS for Nomad: %w", err)
		}
		adjusted.HttpClient = &http.Client{Transport: transport}
	}
	client, err := api.NewClient(&adjusted)
	if err != nil {
		return nil, fmt.Errorf("configure Nomad's client: %w", err)
	}
	return &Client{
		api: client, transport: transport, namespace: adjusted.Namespace, options: options,
		dispatches: make(callLimit, maxCallsOfAKind), purges: make(callLimit, maxCallsOfAKind), reads: make(callLimit, maxCallsOfAKind),
	}, nil
}

// Namespace returns the namespace of the environments.
func (c *Client) Namespace() string { return c.namespace }

// Get reads one record, such as "/v1/job/web", from Nomad's leader. It returns false if Nomad says that there is none.
// An empty namespace is that of the environments.
func Get[T any](ctx context.Context, c *Client, namespace, path string) (record T, found bool, err error) {
	record, err = Read[T](ctx, c, namespace, path)
	if errors.Is(err, errNotFound) {
		return record, false, nil
	}
	return record, err == nil, err
}

// Read is Get for what always exists, such as the list "/v1/nodes". Here a 404 is a failure, never an empty answer.
func Read[T any](ctx context.Context, c *Client, namespace, path string) (result T, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	_, err = c.api.Raw().Query(path, &result, (&api.QueryOptions{Namespace: namespace}).WithContext(ctx))
	return result, classify(err)
}

func (c *Client) write(ctx context.Context, call func(*api.WriteOptions) error) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return classify(call(new(api.WriteOptions).WithContext(ctx)))
}
