package cluster

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"

	"nereus/e2e/internal/images"
	"nereus/e2e/internal/install"
)

const containerdConfig = `version = 2
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]
`

// The classic image store is kept, because its folders can be linked from the cache.
const engineConfig = `{"features": {"containerd-snapshotter": false}}`

func (c *Cluster) configureEngine() error {
	if c.DockerHost = os.Getenv(engineVariable); c.DockerHost != "" {
		return nil
	}
	socket := c.path("containerd.sock")
	c.DockerHost = "unix://" + c.path("docker.sock")
	c.Containerd = c.newProcess("containerd", func() error { return dial("unix", socket) },
		"containerd", "--config", c.path("containerd.toml"), "--address", socket,
		"--root", c.path("containerd"), "--state", "/run/containerd")
	c.Engine = c.newProcess("dockerd", c.engineReady, append([]string{
		"dockerd", "--config-file", c.path("docker.json"), "--host", c.DockerHost, "--containerd", socket,
		"--data-root", c.path("docker"), "--exec-root", "/run/docker", "--pidfile", c.path("dockerd.pid"),
		"--exec-opt", "native.cgroupdriver=cgroupfs",
		fmt.Sprintf("--live-restore=%t", c.options.LiveRestore),
	}, c.options.EngineArgs...)...)
	return errors.Join(
		os.WriteFile(c.path("containerd.toml"), []byte(containerdConfig), 0o644),
		os.WriteFile(c.path("docker.json"), []byte(engineConfig), 0o644),
	)
}

func dial(network, address string) error {
	conn, err := net.Dial(network, address)
	if err != nil {
		return err
	}
	return conn.Close()
}

func (c *Cluster) engineReady() error {
	if err := dial("unix", strings.TrimPrefix(c.DockerHost, "unix://")); err != nil {
		return err
	}
	_, err := c.Docker("version")
	return err
}

// startEngine starts the engine on a copy of the cached image store, which is much faster than importing the images.
// The first cluster on a machine imports them and fills that cache.
func (c *Cluster) startEngine() error {
	if c.Engine == nil {
		return images.Import(c.Docker)
	}
	if err := c.Containerd.Start(); err != nil {
		return err
	}
	store, own := filepath.Join(images.CacheDir, "store"), c.path("docker")
	err := install.Once(store, func() error {
		if err := c.Engine.Start(); err != nil {
			return err
		}
		if err := images.Import(c.Docker); err != nil {
			return err
		}
		return copyImageStore(own, store)
	})
	if err != nil || c.Engine.Running() {
		return err
	}
	if err := copyImageStore(store, own); err != nil {
		return err
	}
	return c.Engine.Start()
}

// copyImageStore copies the images' records and links their layers, whose files never change.
func copyImageStore(from, to string) error {
	drivers, err := os.ReadDir(filepath.Join(from, "image"))
	if err != nil {
		return err
	}
	if err := os.MkdirAll(to, 0o700); err != nil {
		return err
	}
	for _, driver := range drivers {
		layers := filepath.Join(from, driver.Name())
		if install.Run("cp", "--archive", "--link", layers, to) == nil {
			continue
		}
		// The two are on different file systems.
		if err := install.Run("cp", "--archive", layers, to); err != nil {
			return err
		}
	}
	return install.Run("cp", "--archive", filepath.Join(from, "image"), to)
}
