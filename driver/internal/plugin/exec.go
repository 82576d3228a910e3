package plugin

import (
	"context"
	"errors"
	"fmt"
	"slices"

	pb "nereus/driver/internal/nomadproto"
	"nereus/driver/internal/sandbox"
)

// maxCheckOutput bounds each stream of a script check, of which Consul keeps far less.
const maxCheckOutput = 64 << 10

func (s *server) startExec(ctx context.Context, taskID string, command []string, terminal bool) (sandbox.Process, error) {
	if len(command) == 0 {
		return nil, errors.New("exec: the command is empty")
	}
	present, err := s.presentTask(taskID)
	if err != nil {
		return nil, err
	}
	return present.Probe().Exec(ctx, command, terminal)
}

// ExecTask serves script checks.
func (s *server) ExecTask(ctx context.Context, request *pb.ExecRequest) (*pb.ExecResponse, error) {
	if timeout := request.Timeout.AsDuration(); timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	exec, err := s.startExec(ctx, request.TaskId, request.Command, false)
	if err != nil {
		return nil, err
	}
	defer exec.Close()
	_ = exec.CloseInput() // fails only if the command has ended already
	response := &pb.ExecResponse{}
	code, err := exec.Wait(ctx, keepHead(&response.Stdout), keepHead(&response.Stderr))
	if err != nil && ctx.Err() != nil {
		err = fmt.Errorf("exec: %w", ctx.Err())
	}
	response.Exit = &pb.Exit{Code: int32(code)}
	return response, err
}

// ExecTaskStreaming serves `nomad alloc exec`.
func (s *server) ExecTaskStreaming(stream pb.Driver_ExecTaskStreamingServer) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	setup := first.GetSetup()
	exec, err := s.startExec(stream.Context(), setup.GetTaskId(), setup.GetCommand(), setup.GetTty())
	if err != nil {
		return err
	}
	defer exec.Close()
	go s.relayInput(stream, exec) // only returning from here can interrupt its Recv

	code, err := exec.Wait(stream.Context(),
		sink(func(data []byte) error { return stream.Send(&pb.ExecOutput{Stdout: &pb.ExecData{Data: data}}) }),
		sink(func(data []byte) error { return stream.Send(&pb.ExecOutput{Stderr: &pb.ExecData{Data: data}}) }),
	)
	if err != nil {
		return err
	}
	return stream.Send(&pb.ExecOutput{Exited: true, Exit: &pb.Exit{Code: int32(code)}})
}

func (s *server) relayInput(stream pb.Driver_ExecTaskStreamingServer, exec sandbox.Process) {
	for {
		input, err := stream.Recv()
		switch {
		case err != nil:
			return
		case input.Size != nil:
			err = exec.Resize(stream.Context(), uint(max(input.Size.Height, 0)), uint(max(input.Size.Width, 0)))
		case len(input.Stdin.GetData()) > 0:
			_, err = exec.Write(input.Stdin.Data)
		}
		if input.Stdin.GetClose() {
			err = errors.Join(err, exec.CloseInput())
		}
		if err != nil {
			s.log.Debug("input did not reach a command, which may have ended", "error", err)
		}
	}
}

// sink is a writer that passes a copy of each piece to a function.
type sink func([]byte) error

func (take sink) Write(data []byte) (int, error) { return len(data), take(slices.Clone(data)) }

// keepHead stores the first maxCheckOutput bytes, and drops the rest.
func keepHead(kept *[]byte) sink {
	return func(data []byte) error {
		*kept = append(*kept, data[:min(len(data), maxCheckOutput-len(*kept))]...)
		return nil
	}
}
