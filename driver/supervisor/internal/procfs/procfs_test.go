package procfs

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func FuzzANameCannotForgeAProcess(f *testing.F) {
	f.Add("bash")
	f.Add("a) R 1 1 1 0\n(")
	f.Fuzz(func(t *testing.T, name string) {
		got, ok := parseStat([]byte("42 (" + name + ") S 7 42 9 0 -1 4194304 100 0 0 0 1 2 3 4 20 0 1 0 555\n"))
		require.True(t, ok)
		require.Equal(t, Process{PID: 42, Parent: 7, Session: 9, CPU: 100 * time.Millisecond}, got)
		parseStat([]byte(name))
		parseStatus([]byte(name))
	})
}

func TestParseStatus(t *testing.T) {
	require.Equal(t, Memory{Private: 5 << 10, Files: 3 << 10},
		parseStatus([]byte("Name:\tRssAnon: 9\nVmRSS:\t 8 kB\nRssAnon:\t 4 kB\nRssFile:\t 3 kB\nRssShmem:\t 1 kB\n")))
	require.Equal(t, Memory{Private: 8 << 10}, parseStatus([]byte("Name:\tx\nVmRSS:\t8 kB\n")))
}

func cgroupOf(t *testing.T, files map[string]string) *Cgroup {
	root := t.TempDir() + "/"
	for name, content := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(root+name), 0o700))
		require.NoError(t, os.WriteFile(root+name, []byte(content), 0o600))
	}
	return OpenCgroup(root)
}

func TestCgroupVersions(t *testing.T) {
	for _, files := range []map[string]string{
		{"cgroup.procs": "1\n", "cpu.stat": "usage_usec 36000000000\n", "memory.stat": "anon 100\nfile 900\nshmem 20\nanon_thp 1\n"},
		{"cpuacct/cgroup.procs": "1\n", "cpuacct/cpuacct.usage": "36000000000000\n", "memory/memory.stat": "cache 900\nrss 100\nrss_huge 1\nshmem 20\n"},
	} {
		cgroup := cgroupOf(t, files)
		require.EqualValues(t, 120, cgroup.Memory())
		require.InEpsilon(t, float64(10*time.Hour), float64(cgroup.OthersCPU()), 0.01)
	}
	require.Nil(t, cgroupOf(t, map[string]string{"cgroup.procs": "0\n1\n", "cpu.stat": "usage_usec 1\n"}), "a shared cgroup")
}
