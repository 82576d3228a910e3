package image

import (
	"fmt"

	"nereus/driver/internal/engine"
)

// lastLines has the latest line for each layer and status. With the containerd image store, Docker repeats the line of a
// download ten times a second, whether a byte has come or not.
type lastLines map[[2]string]engine.Progress

func (l lastLines) isNews(line engine.Progress) bool {
	key := [2]string{line.Layer, line.Status}
	last := l[key]
	l[key] = line
	return line != last
}

// layerProgress sums up a pull by layer.
type layerProgress map[string]layer

type layer struct {
	received, size int64
	done           bool
}

func (p layerProgress) note(line engine.Progress) {
	l := p[line.Layer]
	switch line.Status {
	case "Pulling fs layer", "Waiting":
	case "Downloading":
		l.received, l.size = line.Bytes.Current, line.Bytes.Total
	case "Download complete":
		l.received = l.size
	case "Pull complete", "Already exists":
		l.received, l.done = l.size, true
	default:
		return
	}
	p[line.Layer] = l
}

func (p layerProgress) String() string {
	if len(p) == 0 {
		return "waiting for the registry"
	}
	var done int
	var received, size int64
	for _, l := range p {
		received, size = received+l.received, size+l.size
		if l.done {
			done++
		}
	}
	return fmt.Sprintf("%d of %d layers, %.1f of %.1f MB", done, len(p), float64(received)/1e6, float64(size)/1e6)
}
