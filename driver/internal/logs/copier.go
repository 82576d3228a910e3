package logs

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sync/errgroup"

	"nereus/driver/internal/engine"
)

const (
	// The copier opens no path. It inherits the state file and, after it, the FIFOs of stdout and stderr.
	stateDescriptor = 3

	engineTimeout = 30 * time.Second
	retryPause    = 250 * time.Millisecond
	orphanCheck   = 5 * time.Second
)

// Copy is the copier's main function. It takes the arguments that Follow puts after Command.
func Copy(args []string) error {
	if len(args) != 3 {
		return fmt.Errorf("%s is for the driver's own use", Command)
	}
	endpoint, container, statePath := args[0], args[1], args[2]
	client, err := engine.New(endpoint, engineTimeout)
	if err != nil {
		return err
	}
	state := os.NewFile(stateDescriptor, statePath)
	var streams errgroup.Group
	for i, name := range []string{"stdout", "stderr"} {
		fifo := os.NewFile(uintptr(stateDescriptor+1+i), name)
		s := &stream{engine: client, container: container, stderr: name == "stderr", state: state, fifo: fifo}
		streams.Go(func() error { return s.copy(context.Background()) })
	}
	finished := make(chan error, 1)
	go func() { finished <- streams.Wait() }()
	for {
		select {
		case err := <-finished:
			return err
		case <-time.After(orphanCheck):
			if _, err := os.Lstat(statePath); errors.Is(err, os.ErrNotExist) {
				return errors.New("the allocation is gone")
			}
		}
	}
}

type stream struct {
	engine    *engine.Client
	container string
	stderr    bool
	state     *os.File
	fifo      *os.File
	copied    cursor
}

func (s *stream) copy(ctx context.Context) (err error) {
	defer s.fifo.Close()
	for s.copied = readCursor(s.state, s.stderr); !s.copied.Done; {
		if s.copied.Done, err = s.pass(ctx); err != nil {
			time.Sleep(retryPause)
		}
	}
	return writeCursor(s.state, s.stderr, s.copied)
}

// pass copies until the engine ends the stream, which it also does when it restarts. So only a pass that began after the
// container's exit is sure to have copied everything.
func (s *stream) pass(ctx context.Context) (last bool, err error) {
	container, err := s.engine.Inspect(ctx, s.container)
	if err != nil {
		return errors.Is(err, engine.ErrNotFound), err
	}
	before := s.copied
	query := engine.LogQuery{Stderr: s.stderr, TTY: container.TTY, Since: time.Unix(0, before.Time), Follow: container.Running}
	err = s.engine.Logs(ctx, s.container, query, func(record engine.LogRecord) error {
		if before.covers(record.Time) {
			return nil
		}
		if _, err := s.fifo.Write(record.Data); err != nil {
			return err
		}
		s.copied.advance(record.Time)
		_ = writeCursor(s.state, s.stderr, s.copied) // only a successor needs it, so a full disk must not stop the copy
		return nil
	})
	return err == nil && !container.Running || errors.Is(err, engine.ErrNoLogs), err
}
