package spec

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"nereus/driver/internal/config"
	"nereus/driver/internal/engine"
	"nereus/driver/internal/payload"
)

var placement = Placement{
	Name: "c", Labels: map[string]string{"node": "n"}, CgroupParent: "/p", Supervisor: "/data/supervisor", SocketDir: "/data/s",
	LogDriver: "fluentd",
}

func example(cfg config.Task) (Task, Node) {
	cfg.Image = "image"
	return Task{
		Name: "t", AllocDir: "/a", Config: cfg, User: "me", Env: map[string]string{"NOMAD_TOKEN": "secret", "A": "1"},
		StdoutPath: "/a/out",
		Resources:  Resources{MemoryMB: 32, MemoryMaxMB: 128, CPUShares: 20, NodeShare: 0.125},
		Ports:      []Port{{"web", "192.0.2.1", 20000, 80}, {"same", "192.0.2.1", 20001, -1}},
	}, Node{Config: config.DefaultPlugin(), Cores: 4, RunnerNetwork: "filtered"}
}

func build(t *testing.T, task Task, node Node) Container {
	t.Helper()
	c, err := Build(task, placement, node)
	require.NoError(t, err)
	return c
}

func TestPlainTask(t *testing.T) {
	task, node := example(config.Task{
		Command: "run", Args: []string{"fast"}, Ports: []string{"web", "same"}, CPUHardLimit: true,
		Volumes: []string{"local/conf:/etc/conf:ro"}, Ulimit: map[string]string{"nofile": "10:-1"},
	})
	task.Mounts = []Mount{{HostPath: "/srv", TaskPath: "/data", ReadOnly: true, Propagation: "host-to-task"}}
	require.Equal(t, Container{
		AllocMounts: []AllocMount{
			{"/a/alloc", "/alloc", false}, {"/a/t/local", "/local", false}, {"/a/t/secrets", "/secrets", false},
			{"/a/t/local/conf", "/etc/conf", true}, {"/a/alloc/logs", "/alloc/logs", true},
		},
		Spec: engine.Spec{
			Name: "c", Image: "image", Labels: placement.Labels, User: "me", KeepLogs: true, EngineDefaults: true,
			Command: []string{"run", "fast"}, Env: []string{"A=1", "NOMAD_TOKEN=secret"},
			Binds: []string{
				"/a/alloc:/alloc", "/a/t/local:/local", "/a/t/secrets:/secrets", "/a/t/local/conf:/etc/conf:ro", "/srv:/data:ro,rslave",
				"/a/alloc/logs:/alloc/logs:ro",
			},
			Network: engine.Network{Ports: []engine.Port{
				{HostIP: "192.0.2.1", HostPort: 20000, Container: 80}, {HostIP: "192.0.2.1", HostPort: 20001, Container: 20001},
			}},
			Limits: engine.Limits{
				CgroupParent: "/p", MemoryBytes: 128 << 20, ReservedMemoryBytes: 32 << 20,
				CPUShares: 20, CPUQuota: 50_000, CPUPeriod: 100_000, Ulimits: []engine.Ulimit{{Name: "nofile", Soft: 10, Hard: -1}},
			},
			Security: engine.Security{CapAdd: config.DefaultCaps(), CapDrop: []string{"ALL"}},
		},
	}, build(t, task, node))
}

func TestRunnerGetsNothingOfNomads(t *testing.T) {
	task, node := example(config.Task{Runner: &config.Runner{}, Ports: []string{"web"}})
	c := build(t, task, node)
	require.Empty(t, c.Env)
	require.Empty(t, c.Binds)
	require.False(t, c.KeepLogs)
	require.Equal(t, payload.User, c.User)
	require.Equal(t, engine.Network{Mode: "none", Disabled: true, Hostname: "runner"}, c.Network)
	require.Equal(t, engine.Limits{
		CgroupParent: "/p", MemoryBytes: 128 << 20, ReservedMemoryBytes: 32 << 20, CPUShares: 20, Pids: 256, ShmBytes: 16 << 20,
		ShmFiles: 2048, Ulimits: []engine.Ulimit{{Name: "core"}},
	}, c.Limits)
	require.Equal(t, payload.Capabilities(), c.Security.CapAdd)
	require.Equal(t, []string{"no-new-privileges"}, c.Security.Options)
	require.NotEmpty(t, c.Mounts)
	for _, m := range c.Mounts {
		require.True(t, m.ReadOnly, m.Target)
	}

	task.Config.Runner.Network = true
	require.Equal(t, engine.Network{
		Mode: "filtered", Hostname: "runner", Ports: []engine.Port{{HostIP: "192.0.2.1", HostPort: 20000, Container: 80}},
	}, build(t, task, node).Network)
}

func TestRunnerFollowsTheRuntimeInEffect(t *testing.T) {
	task, node := example(config.Task{Runner: &config.Runner{Network: true}})
	node.Resolvers = []netip.Addr{netip.MustParseAddr("127.0.0.53"), netip.MustParseAddr("10.0.0.2")}
	at := placement
	at.Runtime = engine.Runtime{Name: "boxed", GVisor: true}
	c, err := Build(task, at, node)
	require.NoError(t, err)
	require.Empty(t, c.Runtime, "the engine must apply its default as it is then")
	require.EqualValues(t, 4096, c.Limits.Pids)
	require.Equal(t, []File{{"/a/t/resolv.conf", "nameserver 10.0.0.2\n"}}, c.Files)

	task.Config.PidsLimit = 82
	require.EqualValues(t, 82, build(t, task, node).Limits.Pids)
	c, err = Build(task, at, node)
	require.NoError(t, err)
	require.EqualValues(t, 4096, c.Limits.Pids, "gVisor would crash at the task's own limit")
}

func TestBridgeModeCarriesNamesInFiles(t *testing.T) {
	task, node := example(config.Task{
		Ports: []string{"web"}, ExtraHosts: []string{"db:2001:db8::1"}, DNSServers: []string{"192.0.2.53"},
	})
	task.GroupNetwork = &GroupNetwork{Container: "holder", Hostname: "box", Address: "192.0.2.9"}
	node.DNS = engine.DNS{Servers: []string{"192.0.2.1"}, Searches: []string{"a.test"}}
	c := build(t, task, node)
	require.Equal(t, engine.Network{Mode: "container:holder"}, c.Network)
	require.Equal(t, []File{{"/a/hosts-holder", loopbackHosts + multicastHosts + "192.0.2.9\tbox\n2001:db8::1\tdb\n"}}, c.SharedFiles)
	require.Equal(t, []File{{"/a/t/resolv.conf", "nameserver 192.0.2.53\nsearch a.test\n"}}, c.Files)

	task.DNS = &engine.DNS{Options: []string{"ndots:2"}}
	require.Equal(t, []File{{"/a/t/resolv.conf", "nameserver 192.0.2.1\nsearch a.test\noptions ndots:2\n"}}, build(t, task, node).Files)

	task.Config.Volumes = []string{"local/hosts:/etc/hosts"}
	require.Empty(t, build(t, task, node).SharedFiles, "the task's own file wins")
}

func TestCapabilities(t *testing.T) {
	type names = []string
	for _, tc := range []struct {
		name                                  string
		add, drop, allowed, wantAdd, wantDrop names
	}{
		{"defaults shrink to what is allowed", nil, nil, names{"KILL", "NET_RAW", "SYS_ADMIN"}, names{"KILL", "NET_RAW"}, names{"ALL"}},
		{"drop all, add one", names{"NET_RAW"}, names{"ALL"}, names{"ALL"}, names{"NET_RAW"}, names{"ALL"}},
		{"drop one", nil, names{"KILL"}, names{"KILL", "CHOWN"}, names{"CHOWN"}, names{"ALL"}},
		{"add all but one", names{"ALL"}, names{"KILL"}, names{"ALL"}, names{"ALL"}, names{"KILL"}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			add, drop, err := capabilities(tc.add, tc.drop, tc.allowed)
			require.NoError(t, err)
			require.Equal(t, [2]names{tc.wantAdd, tc.wantDrop}, [2]names{add, drop})
		})
	}
}

func TestRefusalsNameTheField(t *testing.T) {
	for want, cfg := range map[string]config.Task{
		"privileged: needs allow_privileged":                        {Privileged: true},
		"cap_add: SYS_ADMIN is not in":                              {CapAdd: []string{"cap_sys_admin"}},
		"cap_add: ALL is not in":                                    {CapAdd: []string{"all"}},
		`runtime: "kata" is not in`:                                 {Runtime: "kata"},
		`volumes: "/etc" is outside`:                                {Volumes: []string{"/etc:/x"}},
		`volumes: "../../a2" is outside`:                            {Volumes: []string{"../../a2:/x"}},
		`volumes: "x" must have the form`:                           {Volumes: []string{"x"}},
		`mount.source: "/" is outside`:                              {Mounts: []config.Mount{{Type: "bind", Source: "/", Target: "/x"}}},
		"mount.type: the volume at /x needs":                        {Mounts: []config.Mount{{Source: "v", Target: "/x"}}},
		`ports: the group's network block has no`:                   {Ports: []string{"db"}},
		`ulimit.nofile: "2:1" must be`:                              {Ulimit: map[string]string{"nofile": "2:1"}},
		`pid_mode: "host" is not in the plugin's allowed_modes.pid`: {PIDMode: "host"},
		`ipc_mode: "container:a" is not in`:                         {IPCMode: "container:a"},
		`userns_mode: "host" is not in`:                             {UserNSMode: "host"},
		`devices.host_path: "/dev/fuse" is not in`:                  {Devices: []config.Device{{HostPath: "/dev/fuse"}}},
		`logging.type: "syslog" is not in`:                          {Logging: config.Logging{Driver: "syslog"}},
		`logging.type: "fluentd" is not in`:                         {Logging: config.Logging{Config: map[string]string{"tag": "a"}}},
		`mounts.source: "/" is outside`:                             {MountList: []config.Mount{{Type: "bind", Source: "/", Target: "/x"}}},
		"port_map: it maps only":                                    {PortMap: map[string]int{"web": 80}},
		"pids_limit: 101 is above":                                  {PidsLimit: 101},
		"labels: com.hashicorp.nomad.alloc_id":                      {Labels: map[string]string{allocLabel: "x"}},
		"Nomad granted 128 of 512 MB":                               {Runner: &config.Runner{MemoryLimitMB: 512}},
	} {
		task, node := example(cfg)
		node.Config.PidsLimit = 100
		_, err := Build(task, placement, node)
		require.ErrorContains(t, err, want)
	}
}

func TestADevicesPathCannotLeaveItsPattern(t *testing.T) {
	task, node := example(config.Task{Devices: []config.Device{{HostPath: "/dev/dri/../sda"}}})
	node.Config.AllowDevices = []string{"/dev/dri/*", "/dev/dri/*/*"}
	_, err := Build(task, placement, node)
	require.ErrorContains(t, err, `"/dev/sda" is not in`)
}

func TestAGPUNeedsItsRuntime(t *testing.T) {
	task, node := example(config.Task{})
	task.NvidiaGPU = true
	require.Equal(t, "nvidia", build(t, task, node).Runtime)
	node.Config.NvidiaRuntime = "gpu"
	for want, cfg := range map[string]config.Task{
		`runtime: "gpu" is not in`:                      {},
		`a task with a GPU needs "gpu", and not "runc"`: {Runtime: "runc"},
		"runner: it cannot have":                        {Runner: &config.Runner{}},
	} {
		task.Config = cfg
		_, err := Build(task, placement, node)
		require.ErrorContains(t, err, want)
	}
}

func FuzzUlimitsAndVolumes(f *testing.F) {
	for _, seed := range []string{"1", "1:2", "-1", "local:/a:ro", "../..:/a", "::", "a/../../../b:/c"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if limit, err := parseUlimit("n", text); err == nil {
			require.True(t, limit.Hard == -1 || 0 <= limit.Soft && limit.Soft <= limit.Hard)
		}
		task, node := example(config.Task{Volumes: []string{text}})
		if c, err := Build(task, placement, node); err == nil {
			require.Regexp(t, `^/a[/:]`, c.Binds[3])
		}
	})
}
