package execution

import (
	"golang.org/x/sys/unix"

	"nereus/shared/wire"
)

// crashLines are what a shell prints when a program dies of these signals.
var crashLines = map[unix.Signal]string{
	unix.SIGILL:  "Illegal instruction\n",
	unix.SIGTRAP: "Trace/breakpoint trap\n",
	unix.SIGABRT: "Aborted\n",
	unix.SIGBUS:  "Bus error\n",
	unix.SIGFPE:  "Floating point exception\n",
	unix.SIGSEGV: "Segmentation fault\n",
	unix.SIGXCPU: "CPU time limit exceeded\n",
	unix.SIGXFSZ: "File size limit exceeded\n",
	unix.SIGSYS:  "Bad system call\n",
}

// crashLine returns what to add to stderr after a program has died of a signal; mostly nothing.
//
// `bash -c ./program` replaces itself with the program, so no shell is left to tell the person at the terminal of a
// crash. The output of pipes, and of a program without a shell, stays exact.
func crashLine(spec wire.Spec, signal int) string {
	if spec.Pipes || len(spec.Args) > 0 {
		return ""
	}
	return crashLines[unix.Signal(signal)]
}
