package plugin

import (
	"context"
	"errors"
	"path/filepath"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"nereus/driver/internal/config"
	"nereus/driver/internal/logs"
	pb "nereus/driver/internal/nomadproto"
	"nereus/driver/internal/slot"
	"nereus/driver/internal/spec"
	"nereus/driver/internal/task"
)

func (s *server) StartTask(ctx context.Context, request *pb.StartRequest) (*pb.StartResponse, error) {
	d, err := s.configured()
	if err != nil {
		return nil, err
	}
	t := taskOf(request.Task)
	var handle slot.Handle
	if t.Config, err = config.DecodeTask(request.Task.GetMsgpack()); err == nil {
		handle, err = d.node.Start(ctx, t)
	}
	if err != nil {
		logs.Skip(t)
		return nil, startFailure(err)
	}
	s.hold(d, t)
	// Only a task tells the driver where Nomad keeps its allocations.
	if err := d.groups.Sweep(ctx, filepath.Dir(string(t.AllocDir))); err != nil {
		s.log.Warn("cannot remove forgotten group networks", "error", err)
	}
	response := &pb.StartResponse{Handle: &pb.Handle{
		Version: int32(handle.Version), Task: request.Task, State: pb.TaskState_TASK_STATE_RUNNING, DriverState: handle.State,
	}}
	if started, err := d.node.Slot(t.ID); err == nil && t.Config.Runner == nil {
		address, _ := started.Task().Probe().Address(ctx) // a task that has already ended has none
		response.Network = networkOf(t.Config, address)
	}
	return response, nil
}

// networkOf is for services with address_mode = "driver". On any network but Docker's default one, that is what "auto" means.
func networkOf(cfg config.Task, address string) *pb.TaskNetwork {
	onDefault := slices.Contains([]string{"", "default", "bridge"}, cfg.NetworkMode)
	network := &pb.TaskNetwork{Address: address, AutoAdvertise: address != "" && !onDefault, PortMap: map[string]int32{}}
	for label, port := range cfg.PortMap {
		network.PortMap[label] = int32(port)
	}
	return network
}

func startFailure(err error) error {
	failure := status.New(codes.FailedPrecondition, validText(err.Error()))
	if start, ok := errors.AsType[*task.StartError](err); ok && start.Recoverable {
		if detailed, err := failure.WithDetails(&pb.RecoverableError{Recoverable: true}); err == nil {
			return detailed.Err()
		}
	}
	return failure.Err()
}

func (s *server) RecoverTask(_ context.Context, request *pb.RecoverRequest) (*emptypb.Empty, error) {
	d, err := s.configured()
	if err != nil {
		return nil, err
	}
	t := taskOf(request.Handle.GetTask())
	handle := slot.Handle{Version: int(request.Handle.GetVersion()), State: request.Handle.GetDriverState()}
	if err := d.node.Recover(t, handle); err != nil {
		return nil, err
	}
	s.hold(d, t)
	return &emptypb.Empty{}, nil
}

// hold remembers what later calls need of Nomad's request, and has a plain task's output copied.
func (s *server) hold(d *driver, t spec.Task) {
	t.Env, t.Config = nil, config.Task{} // large, and not needed again
	s.mu.Lock()
	s.held[t.ID] = t
	s.mu.Unlock()

	found, err := d.node.Slot(t.ID)
	if err == nil {
		if status := found.Status(); status.ContainerID != "" && !status.Runner {
			err = logs.Follow(d.config.Endpoint, status.ContainerID, t)
		}
	}
	if err != nil {
		s.log.Error("the task's output will not reach Nomad", "task", t.ID, "error", err)
	}
}

// request returns what hold has remembered.
func (s *server) request(id string) spec.Task {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.held[id]
}

func (s *server) slot(id string) (*slot.Slot, error) {
	d, err := s.configured()
	if err != nil {
		return nil, err
	}
	return d.node.Slot(id)
}

func (s *server) presentTask(id string) (*task.Task, error) {
	found, err := s.slot(id)
	if err != nil {
		return nil, err
	}
	return found.Present()
}

func (s *server) WaitTask(ctx context.Context, request *pb.TaskRequest) (*pb.WaitResponse, error) {
	d, err := s.configured()
	if err != nil {
		return nil, err
	}
	exit, err := d.node.Wait(ctx, request.TaskId)
	if err != nil {
		return nil, err
	}
	if err := logs.Drain(ctx, s.request(request.TaskId)); err != nil {
		s.log.Warn("reporting an ending ahead of its output", "task", request.TaskId, "error", err)
	}
	return &pb.WaitResponse{Exit: exitOf(exit), Message: validText(exit.Message)}, nil
}

func exitOf(exit slot.Exit) *pb.Exit {
	return &pb.Exit{Code: int32(exit.Code), Signal: int32(exit.Signal), OomKilled: exit.OOMKilled}
}

func (s *server) StopTask(ctx context.Context, request *pb.StopRequest) (*emptypb.Empty, error) {
	d, err := s.configured()
	if err != nil {
		return nil, err
	}
	return &emptypb.Empty{}, d.node.Stop(ctx, request.TaskId, request.Timeout.AsDuration(), request.Signal)
}

func (s *server) DestroyTask(_ context.Context, request *pb.DestroyRequest) (*emptypb.Empty, error) {
	d, err := s.configured()
	if err != nil {
		return nil, err
	}
	if err := d.node.Destroy(request.TaskId, request.Force); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.held, request.TaskId)
	return &emptypb.Empty{}, nil
}

func (s *server) SignalTask(ctx context.Context, request *pb.SignalRequest) (*emptypb.Empty, error) {
	present, err := s.presentTask(request.TaskId)
	if err != nil {
		return nil, err
	}
	return &emptypb.Empty{}, present.Signal(ctx, request.Signal)
}

func (s *server) InspectTask(_ context.Context, request *pb.TaskRequest) (*pb.InspectResponse, error) {
	inspected, err := s.slot(request.TaskId)
	if err != nil {
		return nil, err
	}
	found := inspected.Status()
	answer := &pb.InspectResponse_Status{
		Id: request.TaskId, Name: found.Name, State: pb.TaskState_TASK_STATE_RUNNING,
		Started: timestamppb.New(found.Started), Completed: timestamppb.New(found.Ended), Exit: &pb.Exit{},
	}
	if found.Exit != nil {
		answer.State, answer.Exit = pb.TaskState_TASK_STATE_EXITED, exitOf(*found.Exit)
	}
	details := &pb.InspectResponse_Details{Attributes: map[string]string{"container_id": found.ContainerID}}
	return &pb.InspectResponse{Status: answer, Details: details}, nil
}
