package hostile

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/elastic/go-seccomp-bpf/arch"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/e2e/cluster"
)

var (
	//go:embed testdata/survey.py
	surveyScript string
	//go:embed testdata/calls.c
	callsSource string
)

// forbiddenCalls are really made, and must fail.
var forbiddenCalls = strings.Fields(`acct add_key bpf chroot clock_settime delete_module fanotify_init finit_module fsconfig fsmount
	fsopen fspick init_module kcmp kexec_load keyctl mbind migrate_pages mount move_mount move_pages open_by_handle_at open_tree
	perf_event_open pidfd_getfd pivot_root quotactl reboot request_key setdomainname sethostname setns settimeofday swapoff
	swapon syslog umount2 unshare userfaultfd`)

// facts are what a program sees of its confinement. One that a sandbox lacks is empty.
type facts map[string]string

// difference is a way in which the sandboxes may differ. Its patterns match a whole fact's name, and its value in each.
type difference struct{ fact, direct, docker, reason string }

const (
	refused = "Operation not permitted|Function not implemented"
	masked  = " has entries: False, writable: False"
)

// differences are those in docs/security.md. None lets a direct runner do more.
var differences = []difference{
	{`filter \S+ (io_uring_\w+|socket) \S+`, "Operation not permitted", "allowed", "newer releases of Docker refuse these too"},
	{`filter \S+ (cachestat|fchmodat2|futex_(requeue|wait|wake)|\w+xattrat|(list|stat)mount|map_shadow_stack|mseal|name_to_handle_at|pkey_\w+|process_vm_\w+) 0`,
		refused, "allowed", "Docker 20.10 refuses these too"},
	{`filter .*`, "Function not implemented", "Operation not permitted", "the profile knows no call as new as this"},
	{`filter x32 (epoll_(ctl|wait)_old|[gs]et_thread_area|uretprobe) 0`, "allowed", refused, "the kernel has no such call for x32"},

	{`mount (/|/etc/(hosts|hostname|resolv.conf)) store`, ".+", ".+", "the files are on the slot's disk or in memory, not in Docker's folder"},
	{`mount /etc/\S+ rights`, "rw,nosuid,nodev", "rw", "a bind mount keeps these flags of the disk that it is from"},
	{`mount /data \w+`, "", ".+", "an image's volume lies in the writable layer"},

	{`mount /proc/\w+ rights`, "ro", "ro,nosuid,nodev,noexec", "crun drops flags that mean nothing in /proc"},
	{`mount /proc/\w+ rights`, "ro(,nosuid)?", "rw,nosuid", "crun masks a file with /dev/null read-only"},
	{`mount /proc/\w+ store`, "(dev)?tmpfs.*", "tmpfs.*", "crun masks with the node's /dev/null, or a tmpfs of no size"},
	{`mount /sys/(firmware|devices/.*|fs/cgroup) store`, "tmpfs.*", "tmpfs.*", "crun makes these with other options"},
	{`kernel (/proc/\w+|/sys/.*)`, "dr-xr-xr-x" + masked, "drwxrwxrwt" + masked, "newer releases of crun mask with a folder of another mode"},
	{`mount /sys/fs/cgroup (rights|writable)`, "ro.*|False", "rw.*|True", "on cgroup v1, runc lets root write beside the hierarchies"},
	{`file /dev/core`, ".* /proc/kcore", "", "runc leaves out the link if the kernel has no /proc/kcore"},
	{`cgroup devices/devices.list c (10:200|5:1)`, "", "rwm", "neither sandbox has /dev/net/tun or /dev/console"},
}

func (d difference) covers(name, direct, docker string) bool {
	matches := func(pattern, text string) bool {
		return regexp.MustCompile("(?s)^(" + pattern + ")$").MatchString(text)
	}
	return matches(d.fact, name) && matches(d.direct, direct) && matches(d.docker, docker)
}

func TestBothSandboxesConfineAlike(t *testing.T) {
	t.Parallel()
	compareSandboxes(t)
}

// runc runs the direct sandbox on a node without crun, and compiles the seccomp profile itself.
func TestBothSandboxesConfineAlikeWithoutCrun(t *testing.T) {
	t.Parallel()
	withRunc := options
	withRunc.RunnersConfig = `oci_runtime = "runc"`
	cluster.Run(t, withRunc, func(c *cluster.Cluster) {
		shared = func(testing.TB) *cluster.Cluster { return c } // this process runs no other test
		compareSandboxes(t)
		status, err := c.Coordinator.Client.Status(t.Context())
		require.NoError(t, err)
		require.Regexp(t, "^runc ", status.Nodes[0].OCIRuntime)
	})
}

func compareSandboxes(t *testing.T) {
	spec := defaults()
	spec.Image, spec.CPULimit = imageWithSettings(t, "alike"), 1000
	for _, spec.NetworkAccess = range []bool{false, true} {
		t.Run(fmt.Sprint("network ", spec.NetworkAccess), func(t *testing.T) {
			direct, docker := claimIn(t, client.SandboxDirect, spec), claimIn(t, client.SandboxDocker, spec)
			for _, privileged := range []bool{false, true} {
				t.Run(fmt.Sprint("privileged ", privileged), func(t *testing.T) {
					seen := direct.survey(privileged)
					compare(t, seen, docker.survey(privileged))
					// The comparison would also pass if the survey saw nothing.
					for name, want := range (facts{
						"limit self Max open files": openFiles, "variable GREETING": "hello", "content /data/kept": "kept",
						"sysctl kernel/msgmni": "16", "namespace net": "own", "mount /proc/sys writable": "False",
						"filter native read 0": "allowed", "filter native clone 0x10000000": "Operation not permitted",
					}) {
						assert.Equal(t, want, seen[name], name)
					}
					for _, name := range forbiddenCalls {
						assert.Equal(t, "EPERM", seen["try "+name], name)
					}
				})
			}
		})
	}
}

func compare(t *testing.T, direct, docker facts) {
	all := maps.Clone(direct)
	maps.Copy(all, docker)
	var unexplained []string
	for _, name := range slices.Sorted(maps.Keys(all)) {
		explains := func(d difference) bool { return d.covers(name, direct[name], docker[name]) }
		if direct[name] != docker[name] && !slices.ContainsFunc(differences, explains) {
			unexplained = append(unexplained, fmt.Sprintf("%s: %q, but in Docker %q", name, direct[name], docker[name]))
		}
	}
	if len(unexplained) > 0 {
		t.Errorf("of %d facts, these differ:\n%s", len(all), strings.Join(unexplained, "\n"))
	}
}

// imageWithSettings makes an image with variables, and with a volume that has a file.
func imageWithSettings(t *testing.T, name string) string {
	return makeImage(t, name, "mkdir -m 1777 /data; echo kept >/data/kept", "ENV GREETING=hello PATH=/opt:/usr/bin", "VOLUME /data", "USER user")
}

func (r runner) survey(privileged bool) facts {
	native, err := arch.GetInfo("")
	require.NoError(r.t, err)
	numbers := map[string]int{}
	for _, name := range forbiddenCalls {
		numbers[name] = native.SyscallNames[name]
	}
	argument, err := json.Marshal(numbers)
	require.NoError(r.t, err)
	var seen facts
	output := r.outputOf(client.Program{Args: []string{"python3", "-c", surveyScript, string(argument)}, Privileged: privileged})
	require.NoError(r.t, json.Unmarshal([]byte(output), &seen))

	for name, id := range seen { // a namespace's id says only whether it is the node's
		if kind, found := strings.CutPrefix(name, "namespace "); found {
			nodes, err := os.Readlink("/proc/self/ns/" + kind)
			require.NoError(r.t, err)
			seen[name] = map[bool]string{true: "the node's", false: "own"}[id == nodes]
		}
	}
	r.compile("calls", callsSource)
	r.askFilter(seen, "native", native, privileged)
	if runtime.GOARCH == "amd64" {
		r.askFilter(seen, "i386", arch.I386, privileged)
		r.askFilter(seen, "x32", arch.X32, privileged)
	}
	return seen
}

// askFilter adds what the seccomp filter says to each system call of an ABI.
func (r runner) askFilter(seen facts, abi string, table *arch.Info, privileged bool) {
	command := fmt.Sprint("./calls ", abi, " ", table.SyscallNames["socket"], table.SyscallNames["clone"], table.SyscallNames["personality"])
	for line := range strings.SplitSeq(r.outputOf(client.Program{Command: command, Privileged: privileged}), "\n") {
		var number int
		var argument string
		_, err := fmt.Sscan(line, &number, &argument)
		require.NoError(r.t, err)
		name, known := table.SyscallNumbers[number]
		if !known {
			name = fmt.Sprint(number)
		}
		seen[fmt.Sprint("filter ", abi, " ", name, " ", argument)] = strings.SplitN(line, " ", 3)[2]
	}
}
