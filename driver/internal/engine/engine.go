// Package engine is the driver's only client of Docker. It takes and returns plain values, and every call that is not a
// stream has a deadline.
package engine

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/docker/docker/api/types/system"
	"github.com/docker/docker/client"
)

// Client talks to one Docker engine. It is safe for concurrent use.
type Client struct {
	// session has agreed on a version of the API with the engine, or will at its first call.
	session  atomic.Pointer[client.Client]
	endpoint string
	timeout  time.Duration
}

// New returns a client whose calls last no longer than timeout. It does not connect yet.
func New(endpoint string, timeout time.Duration) (*Client, error) {
	c := &Client{endpoint: endpoint, timeout: timeout}
	if err := c.newSession(); err != nil {
		return nil, fmt.Errorf("endpoint: %q: %w", endpoint, err)
	}
	return c, nil
}

func (c *Client) docker() *client.Client { return c.session.Load() }

func (c *Client) newSession() error {
	session, err := client.NewClientWithOpts(client.WithHost(c.endpoint), client.WithAPIVersionNegotiation())
	if err != nil {
		return err
	}
	if old := c.session.Swap(session); old != nil {
		_ = old.Close() // its calls go on
	}
	return nil
}

// Close drops idle connections.
func (c *Client) Close() error { return c.docker().Close() }

// call runs one request under the deadline. An engine that was upgraded or downgraded in place may refuse the version that
// was agreed on, before it does anything. The request then runs again, under a new agreement. Each stream follows a call.
func (c *Client) call(ctx context.Context, doing string, request func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	err := request(ctx)
	if refusesVersion(err) && c.newSession() == nil {
		err = request(ctx)
	}
	return classify(doing, err)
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
	LogDriver      string
	// SecurityOptions have the form "name=seccomp,profile=default"; see Uses.
	SecurityOptions []string
	// Root is the host's account behind root in a container. RootProblem is why runners cannot start under it.
	Root        Account
	RootProblem error
}

// Uses says whether the engine has a security feature on, such as apparmor, selinux, seccomp, userns or rootless.
func (i Info) Uses(feature string) bool {
	return slices.ContainsFunc(i.SecurityOptions, func(option string) bool { return strings.HasPrefix(option+",", "name="+feature+",") })
}

// UsesSlices says whether systemd manages the cgroups of the engine's containers.
func (i Info) UsesSlices() bool { return i.CgroupDriver == "systemd" }

// Ping checks that the engine answers.
func (c *Client) Ping(ctx context.Context) error {
	return c.call(ctx, "reach Docker", func(ctx context.Context) error {
		_, err := c.docker().Ping(ctx)
		return err
	})
}

// Info describes the engine. It makes the engine run several programs, so prefer Ping for a health check.
func (c *Client) Info(ctx context.Context) (Info, error) {
	info, err := fetch(ctx, c, "describe Docker", func(ctx context.Context) (system.Info, error) { return c.docker().Info(ctx) })
	runtimes := map[string]Runtime{}
	for name, registered := range info.Runtimes {
		runtimes[name] = identifyRuntime(ctx, name, registered.Runtime)
	}
	described := Info{
		Version: info.ServerVersion, CgroupDriver: info.CgroupDriver, RootDir: info.DockerRootDir,
		LiveRestore: info.LiveRestoreEnabled, DefaultRuntime: info.DefaultRuntime, Runtimes: runtimes,
		StorageDriver: info.Driver, LogDriver: info.LoggingDriver, SecurityOptions: info.SecurityOptions,
	}
	described.Root, described.RootProblem = findRoot(ctx, described)
	return described, err
}
