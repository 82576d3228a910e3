package control

import (
	"context"
	"slices"
	"sync"
	"time"

	"nereus/coordinator/internal/fleet"
	"nereus/coordinator/internal/linkserver"
	"nereus/shared/link"
	"nereus/shared/retry"
	"nereus/shared/wire"
)

// keepInterval is how often the drivers' lists of images are brought up to date, and how long that waits for one.
const keepInterval = time.Second

// keepImages tells each driver which images the environments have. A node cannot see that for a pool that has no slot on it.
func (c *Coordinator) keepImages() {
	var last link.KeepImages
	upToDate := map[*linkserver.Link]bool{}
	for retry.Wait(c.life, keepInterval) == nil {
		var keep link.KeepImages
		c.view(func(f *fleet.Fleet) { keep = f.Images() })
		if keep.Incomplete != last.Incomplete || !slices.Equal(keep.Images, last.Images) {
			clear(upToDate)
		}
		last, upToDate = keep, c.sendImages(keep, upToDate)
	}
}

// sendImages sends the list on each link that lacks it, and returns those that then have it.
func (c *Coordinator) sendImages(keep link.KeepImages, hadIt map[*linkserver.Link]bool) map[*linkserver.Link]bool {
	ctx, cancel := context.WithTimeout(c.life, keepInterval)
	defer cancel()
	links := c.allLinks()
	failures := make([]error, len(links))
	var sending sync.WaitGroup
	for i, l := range links {
		if !hadIt[l] {
			sending.Go(func() { _, failures[i] = linkserver.Call[wire.Done](ctx, l, keep) })
		}
	}
	sending.Wait()
	haveIt := map[*linkserver.Link]bool{}
	for i, l := range links {
		haveIt[l] = failures[i] == nil || wire.CodeOf(failures[i]) == wire.Unsupported
	}
	return haveIt
}
