package engine

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"io"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/mount"
	"github.com/docker/docker/api/types/network"
	"github.com/moby/sys/mountinfo"
)

// Container is what the engine knows of one container.
type Container struct {
	ID      string
	ImageID string

	Running           bool
	Removing          bool // it has stopped, and its files are being removed or partly gone
	Pid               int
	ExitCode          int
	OOMKilled         bool
	Started, Finished time.Time // zero until that has happened

	TTY        bool
	StopSignal string // the image's; empty for SIGTERM
	Address    string // its IP address, if it has one of its own
	Networks   []string
	NetNS      string // the path of its network namespace
	// WritableMounts are the host paths that it can write to beside its layer: its volumes, and its files for name resolution.
	WritableMounts []string
	upperDir       string

	Defaults Defaults
}

// Defaults are the settings that a container has from its image and the engine, unless its Spec has its own.
type Defaults struct {
	Env                        []string
	WorkDir                    string
	MaskedPaths, ReadonlyPaths []string
	CgroupNamespace            bool
	AppArmorProfile            string
}

// Summary is a container in a list.
type Summary struct {
	ID      string
	Name    string
	Labels  map[string]string
	Running bool
}

// Create creates a container and returns its id. If the name is taken, the error is ErrConflict.
func (c *Client) Create(ctx context.Context, spec Spec) (string, error) {
	created, err := fetch(ctx, c, "create the container", func(ctx context.Context) (container.CreateResponse, error) {
		config, endpoints := spec.config(), (*network.NetworkingConfig)(nil)
		if mac := spec.Network.MACAddress; mac != "" {
			// The address has moved to the endpoint with this version of the API, and each side refuses or drops the other form.
			if c.docker().NewVersionError(ctx, "1.44", "") != nil {
				config.MacAddress = mac //nolint:staticcheck // for the older side
			} else {
				name := cmp.Or(spec.Network.Mode, network.NetworkDefault)
				endpoints = &network.NetworkingConfig{EndpointsConfig: map[string]*network.EndpointSettings{name: {MacAddress: mac}}}
			}
		}
		return c.docker().ContainerCreate(ctx, config, spec.hostConfig(), endpoints, nil, spec.Name)
	})
	return created.ID, err
}

// Start starts a container, unless it runs. Here and below, a name serves as well as an id.
func (c *Client) Start(ctx context.Context, id string) error {
	return c.call(ctx, "start the container", func(ctx context.Context) error {
		return c.docker().ContainerStart(ctx, id, container.StartOptions{})
	})
}

// Inspect describes a container.
func (c *Client) Inspect(ctx context.Context, id string) (Container, error) {
	found, err := fetch(ctx, c, "inspect the container", func(ctx context.Context) (container.InspectResponse, error) {
		return c.docker().ContainerInspect(ctx, id)
	})
	if err != nil {
		return Container{}, err
	}
	state := found.State
	result := Container{
		ID: found.ID, ImageID: found.Image,
		Running: state.Running, Pid: state.Pid, ExitCode: state.ExitCode, OOMKilled: state.OOMKilled,
		Removing: state.Status == container.StateRemoving || state.Dead,
		Started:  parseTime(state.StartedAt), Finished: parseTime(state.FinishedAt),
		TTY: found.Config.Tty, StopSignal: found.Config.StopSignal,
		WritableMounts: writableMounts(found), upperDir: found.GraphDriver.Data["UpperDir"],
		Defaults: Defaults{
			Env: found.Config.Env, WorkDir: found.Config.WorkingDir,
			MaskedPaths: found.HostConfig.MaskedPaths, ReadonlyPaths: found.HostConfig.ReadonlyPaths,
			CgroupNamespace: found.HostConfig.CgroupnsMode.IsPrivate(), AppArmorProfile: found.AppArmorProfile,
		},
	}
	if settings := found.NetworkSettings; settings != nil {
		result.NetNS = settings.SandboxKey
		for name, endpoint := range settings.Networks {
			if endpoint.IPAddress != "" {
				result.Address, result.Networks = endpoint.IPAddress, append(result.Networks, name)
			}
		}
	}
	return result, nil
}

func parseTime(text string) time.Time {
	parsed, _ := time.Parse(time.RFC3339Nano, text) // the zero time means "never" either way
	return parsed
}

// Layer returns the host folder that is a running container's writable layer. It is empty unless the storage driver uses
// overlays; WrittenBytes works with all.
func (c Container) Layer() string {
	if c.upperDir != "" {
		return c.upperDir
	}
	// With the containerd image store the engine names no folder, but it mounts the container's root under its id.
	roots, _ := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) { // without the table there is no such folder
		found := m.FSType == "overlay" && path.Base(m.Mountpoint) == c.ID
		return !found, found
	})
	for _, root := range roots {
		for option := range strings.SplitSeq(root.VFSOptions, ",") {
			if dir, found := strings.CutPrefix(option, "upperdir="); found {
				return dir
			}
		}
	}
	return ""
}

func writableMounts(found container.InspectResponse) (dirs []string) {
	for _, m := range found.Mounts {
		if m.Type == mount.TypeVolume {
			dirs = append(dirs, m.Source)
		}
	}
	// With a network, the engine mounts these three files into it, and root may write to them.
	dirs = append(dirs, found.HostsPath, found.HostnamePath, found.ResolvConfPath)
	return slices.DeleteFunc(dirs, func(path string) bool { return path == "" })
}

// WrittenBytes has the engine measure a container's writable layer.
func (c *Client) WrittenBytes(ctx context.Context, id string) (size int64, err error) {
	err = c.call(ctx, "measure the container", func(ctx context.Context) error {
		found, _, err := c.docker().ContainerInspectWithRaw(ctx, id, true)
		if err == nil && found.SizeRw != nil {
			size = *found.SizeRw
		}
		return err
	})
	return size, err
}

// ReadFile returns a small file of a container's.
func (c *Client) ReadFile(ctx context.Context, id, name string) ([]byte, error) {
	return fetch(ctx, c, "read the container's "+name, func(ctx context.Context) ([]byte, error) {
		stream, _, err := c.docker().CopyFromContainer(ctx, id, name)
		if err != nil {
			return nil, err
		}
		defer stream.Close()
		archive := tar.NewReader(stream)
		if _, err := archive.Next(); err != nil {
			return nil, err
		}
		return io.ReadAll(archive)
	})
}

// Kill sends a signal, such as "SIGTERM", to a container's first process. If it does not run, the error is ErrConflict.
func (c *Client) Kill(ctx context.Context, id, signal string) error {
	return c.call(ctx, "signal the container", func(ctx context.Context) error {
		return c.docker().ContainerKill(ctx, id, signal)
	})
}

// Remove kills a container and removes it with its anonymous volumes. One that is gone already is no error.
func (c *Client) Remove(ctx context.Context, id string) error {
	err := c.call(ctx, "remove the container", func(ctx context.Context) error {
		return c.docker().ContainerRemove(ctx, id, container.RemoveOptions{Force: true, RemoveVolumes: true})
	})
	if errors.Is(err, ErrNotFound) {
		return nil
	}
	return err
}

// List returns the containers, in any state, whose label has that value.
func (c *Client) List(ctx context.Context, label, value string) ([]Summary, error) {
	found, err := fetch(ctx, c, "list containers", func(ctx context.Context) ([]container.Summary, error) {
		return c.docker().ContainerList(ctx, container.ListOptions{All: true, Filters: filters.NewArgs(filters.Arg("label", label+"="+value))})
	})
	list := make([]Summary, len(found))
	for i, f := range found {
		running := f.State == container.StateRunning || f.State == container.StatePaused
		list[i] = Summary{ID: f.ID, Labels: f.Labels, Running: running}
		if len(f.Names) > 0 {
			list[i].Name = path.Base(f.Names[0])
		}
	}
	return list, err
}
