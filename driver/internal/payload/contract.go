package payload

import "strconv"

// Where the supervisor finds itself and the driver inside a container. Both mounts are read-only.
const (
	// BinaryPath is the target of the installed file, and the container's entrypoint.
	BinaryPath = "/.nereus/supervisor"
	// SocketDir is the target of a host folder of the runner's own. The folder is mounted, and not the socket, so that
	// a restarted driver can listen anew.
	SocketDir = "/.nereus/run"
	// SocketDirMode, with root as the owner, keeps unprivileged programs away from the socket.
	SocketDirMode = 0o700
	// SocketName is the stream socket in SocketDir on which the driver listens.
	SocketName = "socket"
)

// User is the account that the supervisor runs as, whatever the image says.
const User = "0:0"

// Capabilities returns all that the supervisor needs. It also runs with no-new-privileges.
func Capabilities() []string {
	return []string{"CHOWN", "DAC_OVERRIDE", "FOWNER", "KILL", "SETGID", "SETUID"}
}

// Command returns the entrypoint of a runner with a memory limit in bytes; the container has no further arguments.
//
// The supervisor must be PID 1, so the container has no init process, and no terminal either. It needs no variables.
// Programs inherit the container's, but for NOMAD_*, and its working directory.
// A user that is not empty names the unprivileged account.
func Command(memoryLimit int64, user string) []string {
	command := []string{BinaryPath, "serve", SocketDir + "/" + SocketName, strconv.FormatInt(memoryLimit, 10)}
	if user != "" {
		command = append(command, user)
	}
	return command
}

// StepCommand returns the entrypoint of an isolated step's sandbox, given its runner's Command and working directory.
func StepCommand(runners []string, workDir string) []string {
	return append([]string{BinaryPath, "step", runners[2], workDir}, runners[4:]...)
}

// PauseCommand returns the entrypoint of a container that only holds namespaces until SIGTERM. It needs BinaryPath and
// User, and no capability.
func PauseCommand() []string { return []string{BinaryPath, "pause"} }

// PausedName is the process name that PauseCommand takes once its resource limits are those that it was started with.
const PausedName = "nereus-pause"
