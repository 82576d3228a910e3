package files

import (
	"hash/maphash"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestOnlyASourceThatPythonCouldMistakeWaits(t *testing.T) {
	type dated = func(first time.Time) unix.Stat_t
	writtenAfter := func(delay time.Duration) dated {
		return func(first time.Time) unix.Stat_t {
			return unix.Stat_t{Size: 3, Mtim: unix.NsecToTimespec(first.Add(delay).UnixNano())}
		}
	}
	nothing := func(time.Time) unix.Stat_t { return unix.Stat_t{} }
	for _, tc := range []struct {
		name     string
		second   pythonSource
		replaced dated
		wait     time.Duration
	}{
		{"other content", pythonSource{path: "/m.py", size: 3, contentHash: 2}, writtenAfter(0), time.Second},
		{"other content after a delete", pythonSource{path: "/./m.py", size: 3, contentHash: 2}, nothing, time.Second},
		{"the same content", pythonSource{path: "/m.py", size: 3, contentHash: 1}, writtenAfter(0), 0},
		{"another size", pythonSource{path: "/m.py", size: 4, contentHash: 2}, writtenAfter(0), 0},
		{"another path", pythonSource{path: "/a/m.py", size: 3, contentHash: 2}, nothing, 0},
		{"over a program's new file", pythonSource{path: "/m.py", size: 3, contentHash: 1}, writtenAfter(time.Millisecond), time.Second},
		{"over a program's old file", pythonSource{path: "/n.py", size: 3, contentHash: 2}, writtenAfter(-time.Millisecond), 0},
	} {
		t.Run(tc.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { // its clock starts on a whole second
				dates := pythonDates{seed: maphash.MakeSeed()}
				first := dates.next(pythonSource{path: "/m.py", size: 3, contentHash: 1})
				tc.second.replaced = tc.replaced(first)
				require.Equal(t, tc.wait, dates.next(tc.second).Sub(first))
				require.Equal(t, tc.wait, time.Since(first))
			})
		})
	}
}
