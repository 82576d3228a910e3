package plugin

import (
	"cmp"
	"context"
	"runtime"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"nereus/driver/internal/engine"
	"nereus/driver/internal/node"
	pb "nereus/driver/internal/nomadproto"
	"nereus/driver/internal/slot"
	"nereus/driver/internal/spec"
	"nereus/driver/internal/stats"
	"nereus/shared/link"
	"nereus/shared/retry"
	"nereus/shared/version"
)

const (
	// plainSampling is the shortest interval that the engine can serve.
	plainSampling = time.Second
	// runnerSampling keeps hundreds of idle runners cheap on agents that ask for every task's statistics each second.
	runnerSampling = 2 * time.Minute
)

func (s *server) Fingerprint(_ *emptypb.Empty, stream pb.Driver_FingerprintServer) error {
	d, err := s.configured()
	if err != nil {
		return err
	}
	for health := range d.node.Health(stream.Context()) {
		if err := stream.Send(fingerprintOf(health)); err != nil {
			return err
		}
	}
	return nil
}

func fingerprintOf(h node.Health) *pb.FingerprintResponse {
	const prefix = "driver." + link.DriverName
	attributes := map[string]*pb.Attribute{
		prefix:                   {Value: &pb.Attribute_Flag{Flag: true}},
		link.UnlinkedAttribute:   {Value: &pb.Attribute_Flag{Flag: h.Unlinked}},
		link.RunnerUserAttribute: {Value: &pb.Attribute_Flag{Flag: true}},
	}
	for name, text := range map[string]string{
		link.DriverIDAttribute:     h.DriverID,
		prefix + ".version":        version.Number,
		prefix + ".docker_version": h.Docker,
		prefix + ".cgroups":        h.Cgroups,
		prefix + ".sandbox":        string(h.Sandbox),
		prefix + ".oci_runtime":    h.OCIRuntime,
		prefix + ".link":           h.Link,
	} {
		if text != "" {
			attributes[name] = &pb.Attribute{Value: &pb.Attribute_Text{Text: text}}
		}
	}
	health, remarks := pb.FingerprintResponse_HEALTHY, []string{cmp.Or(h.Problem, "Healthy")}
	if h.Problem != "" {
		health = pb.FingerprintResponse_UNHEALTHY
	}
	if h.Notice != "" {
		remarks = append(remarks, h.Notice)
	}
	if h.RuntimeProblem != "" {
		remarks = append(remarks, h.RuntimeProblem)
	}
	if h.SandboxCause != "" {
		remarks = append(remarks, "runners get Docker's sandbox: "+h.SandboxCause)
	}
	if h.LinkProblem != "" {
		remarks = append(remarks, "no link to the coordinator: "+h.LinkProblem)
	}
	return &pb.FingerprintResponse{Attributes: attributes, Health: health, Description: strings.Join(remarks, "; ")}
}

func (s *server) TaskEvents(_ *emptypb.Empty, stream pb.Driver_TaskEventsServer) error {
	d, err := s.configured()
	if err != nil {
		return err
	}
	for {
		select {
		case <-stream.Context().Done():
			return nil
		case e := <-d.node.Events():
			err := stream.Send(&pb.TaskEvent{
				TaskId: e.TaskID, AllocId: e.AllocID, TaskName: e.TaskName,
				Time: timestamppb.New(e.Time), Message: validText(e.Message), Annotations: e.Annotations,
			})
			if err != nil {
				return err
			}
		}
	}
}

// validText keeps a stray byte in a cause from making a whole message unsendable.
func validText(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }

func (s *server) TaskStats(request *pb.StatsRequest, stream pb.Driver_TaskStatsServer) error {
	found, err := s.slot(request.TaskId)
	if err != nil {
		return err
	}
	asked := max(request.Interval.AsDuration(), plainSampling)
	interval := asked
	if found.Status().Runner {
		interval = max(interval, runnerSampling)
	}
	coreMHz := coreSpeed(s.request(request.TaskId).Resources)
	send := func(usage stats.Usage) error {
		total := &pb.Usage{Cpu: cpuOf(usage, coreMHz), Memory: memoryOf(usage)}
		return stream.Send(&pb.StatsResponse{Stats: &pb.Stats{Id: request.TaskId, Time: timestamppb.New(usage.Time), Total: total}})
	}
	for {
		if err := followPresent(stream.Context(), found, interval, send); err != nil {
			return err
		}
		if retry.Wait(stream.Context(), asked) != nil { // runners may follow each other much faster than Nomad asks
			return nil //nolint:nilerr // Nomad has hung up
		}
	}
}

// followPresent sends the usage of a slot's present task, or empty figures if it has none, until that changes.
func followPresent(ctx context.Context, found *slot.Slot, interval time.Duration, send func(stats.Usage) error) error {
	changed := found.Changed()
	sample := func(context.Context) (engine.Sample, error) { return engine.Sample{Time: time.Now()}, nil }
	if present, err := found.Present(); err == nil {
		sample = present.Probe().Sample
	}
	return stats.Follow(ctx, changed, sample, interval, send)
}

// coreSpeed returns what Nomad counts a core as, in MHz. Older agents tell it only through a task's share of the node.
func coreSpeed(r spec.Resources) float64 {
	if r.NodeShare <= 0 {
		return 0
	}
	return float64(r.CPUShares) / r.NodeShare / float64(runtime.NumCPU())
}

func cpuOf(u stats.Usage, coreMHz float64) *pb.CPUUsage {
	return &pb.CPUUsage{
		Percent: u.Percent, User: u.UserPercent, System: u.SystemPercent, TotalTicks: u.Percent / 100 * coreMHz,
		ThrottledPeriods: u.ThrottledPeriods, ThrottledTime: uint64(u.Throttled),
		Measured: []pb.CPUUsage_Field{
			pb.CPUUsage_PERCENT, pb.CPUUsage_USER, pb.CPUUsage_SYSTEM, pb.CPUUsage_THROTTLED_PERIODS, pb.CPUUsage_THROTTLED_TIME,
		},
	}
}

func memoryOf(u stats.Usage) *pb.MemoryUsage {
	m := u.Memory
	measured := []pb.MemoryUsage_Field{pb.MemoryUsage_RSS, pb.MemoryUsage_CACHE, pb.MemoryUsage_SWAP, pb.MemoryUsage_USAGE}
	if m.Peak > 0 {
		measured = append(measured, pb.MemoryUsage_MAX_USAGE)
	}
	return &pb.MemoryUsage{Rss: m.RSS, Cache: m.Cache, Swap: m.Swap, Usage: m.Usage, MaxUsage: m.Peak, Measured: measured}
}
