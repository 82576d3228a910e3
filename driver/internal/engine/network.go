package engine

import (
	"context"
	"errors"

	"github.com/docker/docker/api/types/network"
)

// EnsureBridge creates, unless it exists, a network whose containers cannot reach each other. Its interface on the host
// has the same name.
func (c *Client) EnsureBridge(ctx context.Context, name string) error {
	err := c.call(ctx, "inspect network "+name, func(ctx context.Context) error {
		_, err := c.docker().NetworkInspect(ctx, name, network.InspectOptions{})
		return err
	})
	if !errors.Is(err, ErrNotFound) {
		return err
	}
	return c.call(ctx, "create network "+name, func(ctx context.Context) error {
		_, err := c.docker().NetworkCreate(ctx, name, network.CreateOptions{
			Driver:     "bridge",
			EnableIPv6: new(false),
			Options:    map[string]string{"com.docker.network.bridge.name": name, "com.docker.network.bridge.enable_icc": "false"},
		})
		return err
	})
}

// RemoveNetwork removes a network. The engine refuses while a container is attached.
func (c *Client) RemoveNetwork(ctx context.Context, name string) error {
	return c.call(ctx, "remove network "+name, func(ctx context.Context) error { return c.docker().NetworkRemove(ctx, name) })
}
