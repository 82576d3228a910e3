package cgroup

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestPeak(t *testing.T) {
	for _, tc := range []struct {
		name          string
		readings      []Reading
		deleted, want int64
	}{
		{"a spike between two readings", []Reading{{Held: 1, Charged: 11, HighWater: 11}, {Charged: 10, HighWater: 60}}, 0, 50},
		{"cache that was there before the peak", []Reading{{Held: 1, Charged: 64, HighWater: 64}, {Held: 40, Charged: 64, HighWater: 64}}, 0, 40},
		{"a file that came and went between two", []Reading{{Held: 2, Charged: 2, HighWater: 2}, {HighWater: 32}}, 30, 2},
		{"a kernel without a mark", []Reading{{Held: 7, Charged: 9}, {Held: 3, Charged: 9}}, 0, 7},
	} {
		var peak Peak
		for _, reading := range tc.readings {
			peak.Add(reading)
		}
		assert.Equal(t, tc.want, peak.Bytes(tc.deleted), tc.name)
	}
}
