package plugin

import (
	"maps"
	"slices"

	"nereus/driver/internal/allocdir"
	"nereus/driver/internal/engine"
	pb "nereus/driver/internal/nomadproto"
	"nereus/driver/internal/spec"
)

// taskOf returns Nomad's task as plain values, without its configuration.
func taskOf(t *pb.Task) spec.Task {
	resources, dns := t.GetResources(), t.GetDns()
	task := spec.Task{
		ID: t.GetId(), Name: t.GetName(), AllocID: t.GetAllocId(), JobID: t.GetJobId(),
		Namespace: t.GetNamespace(), NodeID: t.GetNodeId(), NodeName: t.GetNodeName(),
		Env: map[string]string{}, User: t.GetUser(),
		AllocDir: allocdir.Dir(t.GetAllocDir()), StdoutPath: t.GetStdoutPath(), StderrPath: t.GetStderrPath(),
		Resources: spec.Resources{
			MemoryMB:    resources.GetAllocated().GetMemory().GetMb(),
			MemoryMaxMB: resources.GetAllocated().GetMemory().GetMaxMb(),
			CPUShares:   resources.GetLinux().GetCpuShares(),
			NodeShare:   resources.GetLinux().GetNodeShare(),
			Cpuset:      resources.GetLinux().GetCpusetCpus(),
		},
	}
	if dns != nil {
		task.DNS = &engine.DNS{Servers: dns.Servers, Searches: dns.Searches, Options: dns.Options}
	}
	_, task.NvidiaGPU = t.GetDeviceEnv()["NVIDIA_VISIBLE_DEVICES"]
	maps.Copy(task.Env, t.GetEnv())
	maps.Copy(task.Env, t.GetDeviceEnv())
	for _, p := range resources.GetPorts() {
		task.Ports = append(task.Ports, spec.Port{Label: p.Label, HostIP: p.HostIp, HostPort: int(p.HostPort), To: int(p.To)})
	}
	for _, own := range resources.GetAllocated().GetNetworks() {
		for _, p := range slices.Concat(own.Reserved, own.Dynamic) {
			task.OwnPorts = append(task.OwnPorts, spec.Port{Label: p.Label, HostIP: own.Ip, HostPort: int(p.HostPort)})
		}
	}
	for _, m := range t.GetMounts() {
		task.Mounts = append(task.Mounts, spec.Mount{
			HostPath: m.HostPath, TaskPath: m.TaskPath, ReadOnly: m.Readonly, Propagation: m.Propagation, SELinuxLabel: m.SelinuxLabel,
		})
	}
	for _, d := range t.GetDevices() {
		task.Devices = append(task.Devices, engine.Device{HostPath: d.HostPath, TaskPath: d.TaskPath, Permissions: d.CgroupPermissions})
	}
	if isolation := t.GetIsolation(); isolation.GetPath() != "" {
		hosts := isolation.GetHosts()
		task.GroupNetwork = &spec.GroupNetwork{
			Container: isolation.Labels[holderLabel], Path: isolation.Path, Hostname: hosts.GetHostname(), Address: hosts.GetAddress(),
		}
	}
	return task
}
