package plugin

import (
	"context"
	"errors"
	"path/filepath"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"nereus/driver/internal/config"
	"nereus/driver/internal/logs"
	pb "nereus/driver/internal/nomadproto"
	"nereus/driver/internal/spec"
	"nereus/driver/internal/task"
)

func (s *server) StartTask(ctx context.Context, request *pb.StartRequest) (*pb.StartResponse, error) {
	n, err := s.configured()
	if err != nil {
		return nil, err
	}
	t := taskOf(request.Task)
	var handle task.Handle
	if t.Config, err = config.DecodeTask(request.Task.GetMsgpack()); err == nil {
		handle, err = n.tasks.Start(ctx, t)
	}
	if err != nil {
		logs.Skip(t)
		return nil, startFailure(err)
	}
	started := s.hold(n, t)
	// Only a task tells the driver where Nomad keeps its allocations.
	if err := n.groups.Sweep(ctx, filepath.Dir(string(t.AllocDir))); err != nil {
		s.log.Warn("cannot remove forgotten group networks", "error", err)
	}
	response := &pb.StartResponse{Handle: &pb.Handle{
		Version: int32(handle.Version), Task: request.Task, State: pb.TaskState_TASK_STATE_RUNNING, DriverState: handle.State,
	}}
	if !started.Runner {
		// For services with address_mode = "driver".
		if container, err := n.engine.Inspect(ctx, started.ContainerID); err == nil && container.Address != "" {
			response.Network = &pb.TaskNetwork{Address: container.Address}
		}
	}
	return response, nil
}

func startFailure(err error) error {
	failure := status.New(codes.FailedPrecondition, validText(err.Error()))
	if start, ok := errors.AsType[*task.StartError](err); ok && start.IsRecoverable() {
		if detailed, err := failure.WithDetails(&pb.RecoverableError{Recoverable: true}); err == nil {
			return detailed.Err()
		}
	}
	return failure.Err()
}

func (s *server) RecoverTask(ctx context.Context, request *pb.RecoverRequest) (*emptypb.Empty, error) {
	n, err := s.configured()
	if err != nil {
		return nil, err
	}
	t := taskOf(request.Handle.GetTask())
	handle := task.Handle{Version: int(request.Handle.GetVersion()), State: request.Handle.GetDriverState()}
	if err := n.tasks.Recover(ctx, t, handle); err != nil {
		return nil, err
	}
	s.hold(n, t)
	return &emptypb.Empty{}, nil
}

// hold remembers what later calls need of a task, and has its output copied.
func (s *server) hold(n *node, t spec.Task) task.Status {
	t.Env, t.Config = nil, config.Task{} // large, and not needed again
	s.mu.Lock()
	s.held[t.ID] = t
	s.mu.Unlock()

	found, err := n.tasks.Inspect(t.ID)
	if err == nil && found.ContainerID != "" && !found.Runner {
		err = logs.Follow(n.engine.Endpoint(), found.ContainerID, t)
	}
	if err != nil {
		s.log.Error("the task's output will not reach Nomad", "task", t.ID, "error", err)
	}
	return found
}

func (s *server) task(id string) spec.Task {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.held[id]
}

func (s *server) inspect(id string) (*node, task.Status, error) {
	n, err := s.configured()
	if err != nil {
		return nil, task.Status{}, err
	}
	found, err := n.tasks.Inspect(id)
	return n, found, err
}

func (s *server) WaitTask(ctx context.Context, request *pb.TaskRequest) (*pb.WaitResponse, error) {
	n, err := s.configured()
	if err != nil {
		return nil, err
	}
	exit, err := n.tasks.Wait(ctx, request.TaskId)
	if err != nil {
		return nil, err
	}
	if err := logs.Drain(ctx, s.task(request.TaskId)); err != nil {
		s.log.Warn("reporting an ending ahead of its output", "task", request.TaskId, "error", err)
	}
	return &pb.WaitResponse{Exit: exitOf(exit), Message: validText(exit.Message)}, nil
}

func exitOf(exit task.Exit) *pb.Exit {
	return &pb.Exit{Code: int32(exit.Code), Signal: int32(exit.Signal), OomKilled: exit.OOMKilled}
}

func (s *server) StopTask(ctx context.Context, request *pb.StopRequest) (*emptypb.Empty, error) {
	n, err := s.configured()
	if err != nil {
		return nil, err
	}
	return &emptypb.Empty{}, n.tasks.Stop(ctx, request.TaskId, request.Timeout.AsDuration(), request.Signal)
}

func (s *server) DestroyTask(ctx context.Context, request *pb.DestroyRequest) (*emptypb.Empty, error) {
	n, err := s.configured()
	if err != nil {
		return nil, err
	}
	if err := n.tasks.Destroy(ctx, request.TaskId, request.Force); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.held, request.TaskId)
	return &emptypb.Empty{}, nil
}

func (s *server) SignalTask(ctx context.Context, request *pb.SignalRequest) (*emptypb.Empty, error) {
	n, err := s.configured()
	if err != nil {
		return nil, err
	}
	return &emptypb.Empty{}, n.tasks.Signal(ctx, request.TaskId, request.Signal)
}

func (s *server) InspectTask(_ context.Context, request *pb.TaskRequest) (*pb.InspectResponse, error) {
	_, found, err := s.inspect(request.TaskId)
	if err != nil {
		return nil, err
	}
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
