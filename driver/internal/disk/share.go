package disk

import "errors"

// shareNode divides the room on the node's disk among the gauges.
//
// Slots' disks are sparse files, so their limits together may be more than the node has. A watch would be too slow for
// that, and absent while no driver runs. So each runner may grow by only an equal part of the room that is left, and is
// given more at the next round. Even if all grow at once, the reserve stays free. With 100 GB of room and 50 runners,
// none notices a limit below 2 GB.
func shareNode(gauges []*Gauge) error {
	if len(gauges) == 0 {
		return nil
	}
	// The gauges have looked before this, so bytes that reach the node's disk in between count twice, and not never.
	room, err := gauges[0].quota.NodeRoom()
	if err != nil {
		return err
	}
	sizes := make([]int64, len(gauges))
	for i, g := range gauges {
		g.mu.Lock()
		sizes[i] = g.usage.Bytes
		room -= max(g.usage.Bytes-g.stored, 0)
		g.mu.Unlock()
	}
	part := max(room, 0) / int64(len(gauges))
	for i, g := range gauges {
		g.mu.Lock()
		g.share = sizes[i] + part
		err = errors.Join(err, g.applyCeiling())
		g.mu.Unlock()
	}
	return err
}
