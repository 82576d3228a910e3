// Package engine is the driver's only client of Docker. It takes and returns plain values, and every call that is not a
// stream has a deadline.
package engine

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/docker/docker/client"
)

// Client talks to one Docker engine. It is safe for concurrent use.
type Client struct {
	docker   *client.Client
	endpoint string
	timeout  time.Duration
}

// New returns a client whose calls last no longer than timeout. It does not connect yet.
func New(endpoint string, timeout time.Duration) (*Client, error) {
	docker, err := client.NewClientWithOpts(client.WithHost(endpoint), client.WithAPIVersionNegotiation())
	if err != nil {
		return nil, fmt.Errorf("endpoint: %q: %w", endpoint, err)
	}
	return &Client{docker, endpoint, timeout}, nil
}

// Close drops idle connections.
func (c *Client) Close() error { return c.docker.Close() }

// call runs one request under the deadline.
func (c *Client) call(ctx context.Context, doing string, request func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	return classify(doing, request(ctx))
}

// fetch is call for a request with an answer.
func fetch[T any](ctx context.Context, c *Client, doing string, request func(context.Context) (T, error)) (T, error) {
	var answer T
	err := c.call(ctx, doing, func(ctx context.Context) (err error) {
		answer, err = request(ctx)
		return err
	})
	return answer, err
}

// Info describes an engine.
type Info struct {
	Version        string
	CgroupDriver   string // cgroupfs or systemd
	RootDir        string
	LiveRestore    bool
	DefaultRuntime string
	Runtimes       map[string]Runtime
	StorageDriver  string
	// SecurityOptions have the form "name=seccomp,profile=default"; see Uses.
	SecurityOptions []string
}

// Uses says whether the engine has a security feature on, such as apparmor, selinux, seccomp, userns or rootless.
func (i Info) Uses(feature string) bool {
	return slices.ContainsFunc(i.SecurityOptions, func(option string) bool { return strings.HasPrefix(option+",", "name="+feature+",") })
}

// UsesSlices says whether systemd manages the cgroups of the engine's containers.
func (i Info) UsesSlices() bool { return i.CgroupDriver == "systemd" }

// Ping checks that the engine answers.
func (c *Client) Ping(ctx context.Context) error {
	_, err := fetch(ctx, c, "reach Docker", c.docker.Ping)
	return err
}

// Info describes the engine. It makes the engine run several programs, so prefer Ping for a health check.
func (c *Client) Info(ctx context.Context) (Info, error) {
	info, err := fetch(ctx, c, "describe Docker", c.docker.Info)
	runtimes := map[string]Runtime{}
	for name, registered := range info.Runtimes {
		runtimes[name] = identifyRuntime(ctx, name, registered.Runtime)
	}
	return Info{
		Version: info.ServerVersion, CgroupDriver: info.CgroupDriver, RootDir: info.DockerRootDir,
		LiveRestore: info.LiveRestoreEnabled, DefaultRuntime: info.DefaultRuntime, Runtimes: runtimes,
		StorageDriver: info.Driver, SecurityOptions: info.SecurityOptions,
	}, err
}
