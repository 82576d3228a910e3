package engine

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/api/types/registry"
	"github.com/docker/docker/client"
)

// Image is an image that the node has.
type Image struct {
	ID   string
	Tags []string
	// Digest stands for its layers, variables and working folder. Unlike the id, it is the same under every image store.
	Digest [sha256.Size]byte
}

// Credentials log in to a registry. The zero value is anonymous.
type Credentials struct{ Username, Password, IdentityToken, Server string }

// Progress is one line that the engine sends during a pull.
type Progress struct {
	Layer  string `json:"id"`
	Status string `json:"status"`
	Bytes  struct {
		Current int64 `json:"current"`
		Total   int64 `json:"total"`
	} `json:"progressDetail"`
	Error string `json:"error"`
}

// Image describes a local image. If the node lacks it, the error is ErrNotFound.
func (c *Client) Image(ctx context.Context, name string) (Image, error) {
	found, err := fetch(ctx, c, "inspect image "+name, func(ctx context.Context) (image.InspectResponse, error) {
		return c.docker().ImageInspect(ctx, name)
	})
	identity := fmt.Appendf(nil, "%q", found.RootFS.Layers)
	if config := found.Config; config != nil {
		identity = fmt.Appendf(identity, " %q %q", config.Env, config.WorkingDir)
	}
	return Image{found.ID, found.RepoTags, sha256.Sum256(identity)}, err
}

// ImageIDs returns the ids of the node's images.
func (c *Client) ImageIDs(ctx context.Context) (ids []string, err error) {
	found, err := fetch(ctx, c, "list images", func(ctx context.Context) ([]image.Summary, error) {
		return c.docker().ImageList(ctx, image.ListOptions{All: true})
	})
	for _, summary := range found {
		ids = append(ids, summary.ID)
	}
	return ids, err
}

// ImagesOfContainers returns the ids of the images that containers have, whoever made those and in any state.
func (c *Client) ImagesOfContainers(ctx context.Context) (ids []string, err error) {
	found, err := fetch(ctx, c, "list containers", func(ctx context.Context) ([]container.Summary, error) {
		return c.docker().ContainerList(ctx, container.ListOptions{All: true})
	})
	for _, summary := range found {
		ids = append(ids, summary.ImageID)
	}
	return ids, err
}

// RemoveImage removes a name, and the image if that was its last name or its id. The engine refuses to remove an image that
// a container or another image needs. One that is gone already is no error.
func (c *Client) RemoveImage(ctx context.Context, name string) error {
	err := c.call(ctx, "remove image "+name, func(ctx context.Context) error {
		_, err := c.docker().ImageRemove(ctx, name, image.RemoveOptions{})
		return err
	})
	if errors.Is(err, ErrNotFound) {
		return nil
	}
	return err
}

// Pull fetches an image. It has no deadline.
func (c *Client) Pull(ctx context.Context, name string, who Credentials, report func(Progress)) error {
	auth, err := registry.EncodeAuthConfig(registry.AuthConfig{
		Username: who.Username, Password: who.Password, IdentityToken: who.IdentityToken, ServerAddress: who.Server,
	})
	if err != nil {
		return err
	}
	lines, err := c.docker().ImagePull(ctx, name, image.PullOptions{RegistryAuth: auth})
	if err == nil {
		err = readProgress(lines, report)
	}
	return classify("pull image "+name, err)
}

// Load takes in the output of `docker save`. It has no deadline.
func (c *Client) Load(ctx context.Context, archive io.Reader) error {
	answer, err := c.docker().ImageLoad(ctx, archive, client.ImageLoadWithQuiet(true))
	if err == nil {
		err = readProgress(answer.Body, func(Progress) {})
	}
	return classify("load the image", err)
}

// Import makes an image from a tar archive of its files.
func (c *Client) Import(ctx context.Context, name string, files []byte) error {
	return c.call(ctx, "import image "+name, func(ctx context.Context) error {
		lines, err := c.docker().ImageImport(ctx, image.ImportSource{Source: bytes.NewReader(files), SourceName: "-"}, name, image.ImportOptions{})
		if err != nil {
			return err
		}
		return readProgress(lines, func(Progress) {})
	})
}

func readProgress(lines io.ReadCloser, report func(Progress)) error {
	defer lines.Close()
	for decoder := json.NewDecoder(lines); ; {
		var line Progress
		switch err := decoder.Decode(&line); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case line.Error != "":
			return errors.New(line.Error)
		}
		report(line)
	}
}
