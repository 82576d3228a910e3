package docker

import (
	"context"
	"path/filepath"

	"nereus/driver/internal/disk"
	"nereus/driver/internal/engine"
)

// writableFiles says where on the host a container's writes go.
type writableFiles struct {
	layer  string // empty if the storage driver has no such folder
	mounts []string
}

// locateFiles takes the inspection of a running container.
func (c *container) locateFiles(found engine.Container) {
	if c.config.DiskLimit == 0 || c.observed().files != nil {
		return
	}
	files := &writableFiles{found.Layer(), found.WritableMounts}
	if files.layer != "" {
		c.host.layersDir.Store(new(filepath.Dir(filepath.Dir(files.layer))))
	}
	c.observe(func(o *observations) { o.files = files })
}

// WrittenBytes measures the host's folders where it can, because Docker's own figure covers only the layer.
func (c *container) WrittenBytes(ctx context.Context) (int64, error) {
	if c.observed().files == nil { // an earlier driver started it
		c.Refresh(ctx)
	}
	var outsideLayer int64
	if files := c.observed().files; files != nil && files.layer != "" {
		if size, err := disk.Measure(ctx, append([]string{files.layer}, files.mounts...)); err == nil {
			return size, nil
		}
	} else if files != nil && len(files.mounts) > 0 {
		outsideLayer, _ = disk.Measure(ctx, files.mounts) // the driver may not see Docker's files
	}
	layer, err := c.host.engine.WrittenBytes(ctx, c.reference())
	return layer + outsideLayer, err
}

// WrittenDirs returns a folder on each disk that sandboxes write to. The containerd image store keeps layers under containerd's
// own root, which need not share a disk with Docker's.
func (h *Host) WrittenDirs() []string {
	root := h.info().RootDir
	dirs := []string{root, filepath.Join(root, "volumes")}
	if layers := h.layersDir.Load(); layers != nil {
		dirs = append(dirs, *layers)
	}
	return dirs
}
