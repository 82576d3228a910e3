package link

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"nereus/shared/wire"
)

func TestShare(t *testing.T) {
	room := StepRoom{Memory: 128 << 20, Disk: 1000, Processes: 256}
	for name, tc := range map[string]struct{ asked, want []Step }{
		"a step alone gets all": {[]Step{{}}, []Step{{MemoryLimit: 112 << 20, WriteLimit: 1000, ProcessLimit: 256}}},
		"a peer gets the rest, or half": {
			[]Step{{MemoryLimit: 64 << 20, ProcessLimit: 1}, {}},
			[]Step{{MemoryLimit: 64 << 20, WriteLimit: 500, ProcessLimit: 1}, {MemoryLimit: 40 << 20, WriteLimit: 500, ProcessLimit: 255}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := room.Share(tc.asked...)
			require.NoError(t, err)
			require.Equal(t, tc.want, got)
		})
	}
	for want, asked := range map[string][]Step{
		"memoryLimit: the runner has room for 112 MB":  {{MemoryLimit: 113 << 20}},
		"memoryLimit: the runner has room for 104 MB":  {{MemoryLimit: 104 << 20}, {}},
		"writeLimit: the runner has room for 1000 byt": {{WriteLimit: math.MaxInt64}, {WriteLimit: math.MaxInt64}},
		"processLimit: the runner has room for 256":    {{ProcessLimit: 200}, {ProcessLimit: 57}},
	} {
		_, err := room.Share(asked...)
		require.ErrorContains(t, err, want)
		require.Equal(t, wire.TooLarge, wire.CodeOf(err))
	}
}
