package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"nereus/coordinator/client"
	"nereus/shared/verdict"
)

// outcome is how a program of `nereus run` ended. It holds the output only with --json.
type outcome struct {
	RunnerID string          `json:"runnerId"`
	Stdout   string          `json:"stdout"`
	Stderr   string          `json:"stderr"`
	Verdict  verdict.Verdict `json:"verdict"`
	Usage    *client.Usage   `json:"usage,omitempty"`
}

func (o outcome) String() string {
	line := o.Verdict.String()
	if u := o.Usage; u != nil {
		line += fmt.Sprintf(" (%.2f s, %.2f s CPU, %.1f MiB)", u.WallMs/1000, u.CPUMs/1000, float64(u.PeakMemoryBytes)/(1<<20))
	}
	if !o.Verdict.Expected {
		line += "; see `nereus why " + o.RunnerID + "`"
	}
	return line
}

// attach runs a program with this process's streams, signals and terminal.
func (a *app) attach(ctx context.Context, api *client.Client, runnerID string, program client.Program) (outcome, error) {
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGWINCH)
	defer signal.Stop(signals)

	tty := a.terminal()
	request := client.ExecuteRequest{Program: program, Pipes: !tty.present, TerminalSize: tty.size()}
	stream, err := api.Open(ctx, runnerID, request, client.AttachOptions{Verdict: true, Binary: true, Control: true})
	if err != nil {
		return outcome{}, err
	}
	defer stream.Close()

	var keptOut, keptErr strings.Builder
	stdout, stderr := a.out, a.stderr
	if a.json {
		stdout, stderr = &keptOut, &keptErr
	}
	if tty.present {
		before, err := term.MakeRaw(tty.input)
		if err != nil {
			return outcome{}, fmt.Errorf("take over the terminal: %w", err)
		}
		defer func() { _ = term.Restore(tty.input, before) }()
		if _, isTerminal := terminalOf(stderr); isTerminal {
			stderr = crlfWriter{stderr}
		}
	}

	ctx, cancel := context.WithCancelCause(ctx)
	var relay sync.WaitGroup
	defer relay.Wait()
	defer cancel(nil)
	relay.Go(func() { relaySignals(ctx, cancel, stream, signals, tty) })
	go relayInput(ctx, stream, a.stdin) // nothing interrupts a read of stdin, so this one ends with the process

	last, err := stream.Copy(ctx, stdout, stderr)
	if err == nil && last.Verdict == nil {
		err = errors.New("the coordinator gave no verdict")
	}
	if err != nil {
		return outcome{}, fmt.Errorf("runner %s: %w", runnerID, cmp.Or(context.Cause(ctx), err))
	}
	return outcome{runnerID, keptOut.String(), keptErr.String(), *last.Verdict, last.Usage}, nil
}

// relayInput and relaySignals ignore errors of the stream, because its reader meets and reports them too.

func relayInput(ctx context.Context, stream *client.Stream, input io.Reader) {
	buffer := make([]byte, 32<<10)
	for {
		n, err := input.Read(buffer)
		if stream.Send(ctx, buffer[:n]) != nil {
			return
		}
		if err != nil {
			_ = stream.CloseInput(ctx)
			return
		}
	}
}

// relaySignals passes on the first signal. After a second one it hangs up, which ends any program.
func relaySignals(ctx context.Context, hangUp context.CancelCauseFunc, stream *client.Stream, signals <-chan os.Signal, tty terminal) {
	var sending sync.WaitGroup // a signal may queue behind input that the program does not read
	defer sending.Wait()
	for warned := false; ; {
		select {
		case <-ctx.Done():
			return
		case received := <-signals:
			number, _ := received.(syscall.Signal)
			switch {
			case number == syscall.SIGWINCH:
				if size := tty.size(); size != (client.TerminalSize{}) {
					_ = stream.Resize(ctx, size)
				}
			case warned:
				hangUp(errors.New("ended by a second signal"))
			default:
				warned = true
				sending.Go(func() { _ = stream.Signal(ctx, unix.SignalName(number)) })
			}
		}
	}
}

// terminal holds the descriptors of the user's terminal, if there is one.
type terminal struct {
	input, output int
	present       bool
}

func (a *app) terminal() terminal {
	input, reads := terminalOf(a.stdin)
	output, writes := terminalOf(a.out)
	return terminal{input, output, reads && writes && !a.json}
}

func terminalOf(stream any) (descriptor int, ok bool) {
	file, ok := stream.(*os.File)
	if !ok {
		return 0, false
	}
	return int(file.Fd()), term.IsTerminal(int(file.Fd()))
}

func (t terminal) size() client.TerminalSize {
	size, err := unix.IoctlGetWinsize(t.output, unix.TIOCGWINSZ)
	if !t.present || err != nil {
		return client.TerminalSize{}
	}
	return client.TerminalSize{Rows: size.Row, Columns: size.Col}
}

// crlfWriter ends lines with CRLF. The program's stderr is a pipe, and the user's terminal in raw mode adds no CR.
type crlfWriter struct{ io.Writer }

func (w crlfWriter) Write(data []byte) (int, error) {
	_, err := w.Writer.Write(bytes.ReplaceAll(data, []byte("\n"), []byte("\r\n")))
	return len(data), err
}
