package disk

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// modelNode and modelDisk simulate sparse disks that refuse writes at their ceiling, and store them some time later.
type modelNode struct{ room int64 }

type modelDisk struct {
	node                          *modelNode
	bytes, stored, freed, ceiling int64
}

func (d *modelDisk) Usage() (Usage, error) {
	return Usage{Bytes: d.bytes, Room: max(d.ceiling-d.bytes, 0), Freed: d.freed, MaxFiles: 100, FreeFiles: 50}, nil
}
func (d *modelDisk) SetCeiling(bytes int64) error { d.ceiling = bytes; return nil }
func (d *modelDisk) Damage() error                { return nil }
func (d *modelDisk) Stored() int64                { return d.stored }
func (d *modelDisk) NodeRoom() (int64, error)     { return d.node.room, nil }
func (d *modelDisk) SizeOf(string) int64          { return 0 }

func (d *modelDisk) write(bytes int64) { d.bytes += min(bytes, max(d.ceiling-d.bytes, 0)) }

func (d *modelDisk) flush() { d.node.room, d.stored = d.node.room-(d.bytes-d.stored), d.bytes }

func (d *modelDisk) clear() {
	d.node.room, d.freed = d.node.room+d.stored, d.freed+d.bytes
	d.bytes, d.stored = 0, 0
}

func watchedDisk(t require.TestingT, node *modelNode, limit int64, others ...*Gauge) (*modelDisk, *Gauge) {
	d := &modelDisk{node: node, ceiling: Ceiling(limit)}
	g := NewGauge(d, limit)
	round(t, append(others, g)...)
	return d, g
}

func round(t require.TestingT, gauges ...*Gauge) {
	for _, g := range gauges {
		g.measure()
	}
	require.NoError(t, shareNode(gauges))
}

func TestRunnersTogetherNeverPassTheNodesRoom(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		node := &modelNode{room: rapid.Int64Range(0, 3<<30).Draw(t, "room")}
		var disks []*modelDisk
		var gauges []*Gauge
		claim := func(t *rapid.T) {
			d, g := watchedDisk(t, node, rapid.SampledFrom([]int64{0, 40 << 20, 1 << 30}).Draw(t, "limit"), gauges...)
			disks, gauges = append(disks, d), append(gauges, g)
		}
		claim(t)
		some := func(t *rapid.T) int { return rapid.IntRange(0, len(disks)-1).Draw(t, "runner") }
		t.Repeat(map[string]func(*rapid.T){
			"claim": claim,
			"round": func(t *rapid.T) { round(t, gauges...) },
			"write": func(t *rapid.T) { disks[some(t)].write(rapid.Int64Range(0, 2<<30).Draw(t, "bytes")) },
			"flush": func(t *rapid.T) { disks[some(t)].flush() },
			"clear": func(t *rapid.T) { disks[some(t)].clear() },
			"lend":  func(t *rapid.T) { gauges[some(t)].Lend(30 << 20) },
			"": func(t *rapid.T) {
				left := node.room
				for _, d := range disks {
					left -= d.bytes - d.stored
				}
				require.GreaterOrEqual(t, left, int64(0))
			},
		})
	})
}

func TestShortages(t *testing.T) {
	const limit, ample = 40 << 20, 10 << 30
	for _, tc := range []struct {
		name     string
		nodeRoom int64
		program  func(d *modelDisk, round func())
		want     string
		seen     bool
	}{
		{"the whole limit", ample, func(d *modelDisk, _ func()) { d.write(limit) }, "", false},
		{"a refused write", ample, func(d *modelDisk, _ func()) { d.write(ample) }, "the runner has written 42 MB, over its disk limit of 40 MB", true},
		{
			"deleted after a round", ample, func(d *modelDisk, round func()) { d.write(ample); round(); d.clear() },
			"the runner has written 42 MB, over its disk limit of 40 MB", true,
		},
		{
			"deleted unseen", ample, func(d *modelDisk, _ func()) { d.write(ample); d.clear() },
			"the runner has just freed 42 MB, so it may have reached its disk limit of 40 MB", false,
		},
		{"much that was deleted bit by bit", ample, func(d *modelDisk, round func()) {
			for range 10 {
				d.write(30 << 20)
				d.clear()
				round()
			}
		}, "", false},
		{"a short node", 20 << 20, func(d *modelDisk, _ func()) { d.write(ample) }, "the node's disk is short of space, and held the runner to 20 MB", true},
		{
			"a short node, and deleted unseen", 20 << 20, func(d *modelDisk, _ func()) { d.write(ample); d.clear() },
			"the runner has just freed 20 MB, so it may have reached the 20 MB that the node's disk could spare", false,
		},
	} {
		t.Run(tc.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				d, g := watchedDisk(t, &modelNode{room: tc.nodeRoom}, limit)
				tc.program(d, func() { round(t, g) })
				var want *Shortage
				if tc.want != "" {
					want = &Shortage{time.Now(), tc.want, tc.seen}
				}
				require.Equal(t, want, g.ShortageSince(time.Now()))

				d.clear()
				round(t, g)
				<-time.After(time.Millisecond)
				require.Nil(t, g.ShortageSince(time.Now()), "it is nothing to a later program")
			})
		})
	}
}
