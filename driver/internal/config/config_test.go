package config

import (
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/hashicorp/go-msgpack/v2/codec"
	"github.com/stretchr/testify/require"
)

type block = map[string]any

func encode(t testing.TB, content block) []byte {
	var msgpack []byte
	require.NoError(t, codec.NewEncoderBytes(&msgpack, &codec.MsgpackHandle{}).Encode(content))
	return msgpack
}

func TestPluginKeepsTheDefaultsOfWhatIsLeftOut(t *testing.T) {
	got, err := DecodePlugin(encode(t, block{
		"endpoint": nil, "coordinator": nil, "allow_caps": nil,
		"allow_runtimes": []string{},
		"engine_timeout": "5s",
		"runners":        block{"pids_limit": nil, "allow_ranges": []string{"10.1.0.0/16"}},
	}))
	require.NoError(t, err)
	want := DefaultPlugin()
	want.AllowRuntimes, want.EngineTimeout = []string{}, 5*time.Second
	want.Runners.AllowRanges = []netip.Prefix{netip.MustParsePrefix("10.1.0.0/16")}
	require.Equal(t, want, got)
}

func TestPluginErrorsNameTheField(t *testing.T) {
	for want, content := range map[string]block{
		`endpoint: "docker.sock" must begin with unix:/// or tcp://`:               {"endpoint": "docker.sock"},
		`data_dir: "here" must be an absolute path`:                                {"data_dir": "here"},
		`data_dir: must be a string`:                                               {"data_dir": 1},
		`coordinator.address: "host" must have the form host:port`:                 {"coordinator": block{"address": "host", "secret": "s"}},
		`coordinator.addresses: "b" must have the form host:port`:                  {"coordinator": block{"addresses": []string{"a:1", "b"}, "secret": "s"}},
		`coordinator: set address or addresses`:                                    {"coordinator": block{"addresses": []string{}, "secret": "s"}},
		`coordinator: set exactly one of secret and secret_file`:                   {"coordinator": block{"address": "host:1"}},
		`allow_caps: "fly" is not a Linux capability`:                              {"allow_caps": []string{"cap_chown", "fly"}},
		`allow_devices: "/dev/[": syntax error in pattern`:                         {"allow_devices": []string{"/dev/["}},
		`engine_timeout: "5" must be a duration such as "90s"`:                     {"engine_timeout": "5"},
		`max_concurrent_starts: 0 is below the minimum of 1`:                       {"max_concurrent_starts": 0},
		`retention_count: 1.5 must be a whole number of at most 64 bits`:           {"retention_count": 1.5},
		`runners.allow_ranges: "10" is not a valid IP range such as "10.1.0.0/16"`: {"runners": block{"allow_ranges": []string{"10"}}},
		`runners.dns_servers: 127.0.0.1 would be the runner's own loopback`:        {"runners": block{"dns_servers": []string{"127.0.0.1"}}},
	} {
		_, err := DecodePlugin(encode(t, content))
		require.EqualError(t, err, want)
	}
}

func TestTaskMergesRepeatedMaps(t *testing.T) {
	got, err := DecodeTask(encode(t, block{
		"image":  "https://registry.test/a:1",
		"labels": []block{{"a": "1"}, {"b": "2"}},
		"mount":  []block{},
		"runner": block{"environment": 7, "network": true},
	}))
	require.NoError(t, err)
	require.Equal(t, Task{
		Image: "registry.test/a:1", Labels: map[string]string{"a": "1", "b": "2"}, Runner: &Runner{Environment: 7, Network: true},
	}, got)
}

func TestTaskErrorsNameTheField(t *testing.T) {
	for want, content := range map[string]block{
		`image: "a b"`:                        {"image": "a b"},
		`mac_address: "1" must have the form`: {"mac_address": "1"},
		`port_map.db: 70000 is not a port`:    {"port_map": []block{{"db": 70000}}},
		`mounts.target: "a" must be`:          {"mounts": []block{{"target": "a"}}},
		`devices.host_path: "" must be`:       {"devices": []block{{"host_path": ""}}},
		`devices.cgroup_permissions: "rxw"`:   {"devices": []block{{"host_path": "/a", "cgroup_permissions": "rxw"}}},
		`work_dir: "x" must be an absolute`:   {"work_dir": "x"},
		`args: an element is null`:            {"args": []any{nil}},
		`dns_servers: "x" is not a valid IP`:  {"dns_servers": []string{"x"}},
		`extra_hosts: "db" must have`:         {"extra_hosts": []string{"db"}},
		`shm_size: -1 is below`:               {"shm_size": -1},
		`mount.type: "nfs" must be one of`:    {"mount": []block{{"type": "nfs", "target": "/a"}}},
		`mount.target: "a" must be`:           {"mount": []block{{"target": "a"}}},
		`privileged: a task with a runner`:    {"privileged": true, "runner": block{"environment": 1}},
		`pids_limit: 3 is below`:              {"pids_limit": 3, "runner": block{"environment": 1}},
	} {
		if content["image"] == nil {
			content["image"] = "a"
		}
		_, err := DecodeTask(encode(t, content))
		require.ErrorContains(t, err, want)
	}
}

func TestARunnerCanSetNothingThatOpensItsSandbox(t *testing.T) {
	for field, value := range (block{
		"pid_mode": "host", "ipc_mode": "shareable", "userns_mode": "host", "tty": true, "interactive": true,
		"devices": []block{{"host_path": "/dev/fuse"}}, "mounts": []block{{"target": "/a"}}, "logging": block{"type": "local"},
		"mac_address": "02:00:00:00:00:01", "port_map": []block{{"a": 1}}, "dns_options": []string{"a"}, "dns_search_domains": []string{"a"},
	}) {
		_, err := DecodeTask(encode(t, block{"image": "a", "runner": block{"environment": 1}, "args": []string{}, field: value}))
		require.EqualError(t, err, field+": a task with a runner block cannot set it")
	}
}

func TestSchemaFollowsTheTypes(t *testing.T) {
	require.Subset(t, TaskSchema(), []Field{
		{Name: "image", Type: "string", Required: true},
		{Name: "image_pull_timeout", Type: "string"},
		{Name: "dns_servers", Type: "list(string)"},
		{Name: "ulimit", Type: "list(map(string))"},
	})
	require.Contains(t, PluginSchema(),
		Field{Name: "volumes", Fields: []Field{{Name: "enabled", Type: "bool"}, {Name: "selinuxlabel", Type: "string"}}})
}

func TestAddressAndAddressesAddUp(t *testing.T) {
	got, err := DecodePlugin(encode(t, block{"coordinator": block{"address": "b:1", "addresses": []string{"a:1", "b:1"}, "secret": "s"}}))
	require.NoError(t, err)
	require.Equal(t, []string{"a:1", "b:1"}, got.Coordinator.AllAddresses())
}

func TestSecretFileAsEditorsSaveIt(t *testing.T) {
	c := Coordinator{SecretFile: filepath.Join(t.TempDir(), "secret")}
	_, err := c.LoadSecret()
	require.ErrorContains(t, err, "coordinator.secret_file")
	require.NoError(t, os.WriteFile(c.SecretFile, []byte("\ufeffword\r\n"), 0o600))
	secret, err := c.LoadSecret()
	require.NoError(t, err)
	require.Equal(t, "word", secret)
}

func FuzzDecode(f *testing.F) {
	f.Add(encode(f, block{"image": "a", "args": []string{"b"}, "mount": []block{{"target": "/a"}}, "ulimit": []block{{"a": "1"}}}))
	f.Add(encode(f, block{"coordinator": block{"address": "a:1", "secret": "s"}, "runners": block{"dns_servers": []string{"::2"}}}))
	f.Add(encode(f, block{"image": block{}, "runner": []int{1}, "dns_servers": []block{{}}, "labels": block{"a": 1}}))
	f.Fuzz(func(t *testing.T, msgpack []byte) {
		if task, err := DecodeTask(msgpack); err == nil {
			require.NotEmpty(t, task.Image)
		}
		if plugin, err := DecodePlugin(msgpack); err == nil {
			require.Positive(t, plugin.MaxConcurrentStarts)
		}
	})
}
