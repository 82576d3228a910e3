package handover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
)

// Successor is a process that this one has started. The caller ends with Kill, or with the Process's Retire.
type Successor struct {
	process *os.Process
	channel
}

// StartSuccessor runs this process's command line again, and so the program that is now on disk. It returns once that
// could serve. Until Retire, the successor does not accept on the API's sockets.
func (p *Process) StartSuccessor(ctx context.Context, offer Offer) (*Successor, error) {
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	s := &Successor{}
	if s.channel, err = openChannel(ours); err != nil {
		return nil, errors.Join(err, theirs.Close())
	}
	if s.process, err = p.spawn(theirs, offer.Sockets); err != nil {
		return nil, errors.Join(fmt.Errorf("start the new program: %w", err), s.conn.Close())
	}
	if _, err := s.ask(ctx, opening{offer, format, p.lifeline != nil}); err != nil {
		s.Kill()
		return nil, err
	}
	return s, nil
}

// spawn closes the channel's file, so that the successor's exit shows at the other end.
func (p *Process) spawn(channel *os.File, sockets []Socket) (*os.Process, error) {
	defer channel.Close()
	cmd := exec.Command(os.Args[0], os.Args[1:]...)
	cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = os.Stdout, os.Stderr, []*os.File{channel, p.lifeline}
	// WATCHDOG_PID names this process. Without it, the watchdog's interval holds for whoever has it.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "WATCHDOG_PID=") })
	cmd.Env = append(cmd.Env, successorVariable+"=1")
	if p.anchor == nil {
		cmd.SysProcAttr = asSibling() // systemd and the anchor see only their own children exit
	}
	for _, socket := range sockets {
		file, err := duplicate(socket)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		cmd.ExtraFiles = append(cmd.ExtraFiles, file)
	}
	err := cmd.Start()
	return cmd.Process, err
}

// duplicate is not the listener's File method, since passing that on would put the socket into blocking mode. This
// process could then not stop accepting.
func duplicate(socket Socket) (file *os.File, err error) {
	raw, err := socket.Listener.(syscall.Conn).SyscallConn()
	if err != nil {
		return nil, err
	}
	var descriptor int
	if failure := raw.Control(func(fd uintptr) { descriptor, err = syscall.Dup(int(fd)) }); failure != nil || err != nil {
		return nil, cmp.Or(failure, err)
	}
	return own(descriptor), nil
}

// PID is its process id.
func (s *Successor) PID() int { return s.process.Pid }

// AwaitLinks has it accept links, and returns once these drivers have linked to it or have had the time to.
func (s *Successor) AwaitLinks(ctx context.Context, drivers []string) (Links, error) {
	return s.ask(ctx, order{Drivers: drivers})
}

func (s *Successor) ask(ctx context.Context, question any) (Links, error) {
	var answer report
	_ = s.send(question) // one that has exited may have left its reason
	switch err := s.receive(ctx, &answer); {
	case ctx.Err() != nil:
		return Links{}, fmt.Errorf("the new program has not answered: %w", context.Cause(ctx))
	case err != nil:
		return Links{}, errors.New("the new program has ended; if it gave a reason, that is in the log")
	case answer.Problem != "":
		return Links{}, errors.New(answer.Problem)
	}
	return answer.Links, nil
}

// Kill ends one that has not taken over.
func (s *Successor) Kill() {
	_ = s.process.Kill()
	_, _ = s.process.Wait() // fails for a sibling, which its parent reaps
	_ = s.conn.Close()
}
