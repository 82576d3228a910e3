package cli_test

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// unit is a coordinator that was started as systemd does it. The notices that systemd would heed are added to its output,
// each after the id of its sender, and the others after "ignored".
type unit struct {
	*running
	main atomic.Int64
}

// underSystemd passes the API's socket, and has the watchdog fed often.
func underSystemd(o operator, args ...string) *unit {
	t := o.t
	socket, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 7200})
	require.NoError(t, err)
	defer socket.Close()
	file, err := socket.File()
	require.NoError(t, err)
	defer file.Close()
	notices := listenForNotices(t, filepath.Join(o.Dir, "notify"))

	cmd := o.Command("sh", append([]string{"-c", `LISTEN_PID=$$ WATCHDOG_PID=$$ exec "$0" "$@"`, o.program}, args...)...)
	cmd.Env = append(cmd.Env, append(o.env, "LISTEN_FDS=1", "WATCHDOG_USEC=900000", "NOTIFY_SOCKET="+notices.LocalAddr().String())...)
	cmd.ExtraFiles = []*os.File{file}
	u := &unit{running: startFamily(t, cmd)}
	u.main.Store(int64(cmd.Process.Pid))
	go u.takeNotices(notices)
	return u
}

func listenForNotices(t *testing.T, path string) *net.UnixConn {
	notices, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: path})
	require.NoError(t, err)
	t.Cleanup(func() { notices.Close() })
	raw, err := notices.SyscallConn()
	require.NoError(t, err)
	require.NoError(t, raw.Control(func(fd uintptr) {
		require.NoError(t, syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_PASSCRED, 1))
	}))
	return notices
}

// takeNotices follows NotifyAccess=main, and ends with the socket.
func (u *unit) takeNotices(notices *net.UnixConn) {
	text, header := make([]byte, 4096), make([]byte, syscall.CmsgSpace(syscall.SizeofUcred))
	for {
		n, _, _, _, err := notices.ReadMsgUnix(text, header)
		if err != nil {
			return
		}
		messages, _ := syscall.ParseSocketControlMessage(header)
		sender, _ := syscall.ParseUnixCredentials(&messages[0])
		notice := strings.ReplaceAll(string(text[:n]), "\n", " ")
		if int(sender.Pid) != u.mainPID() {
			fmt.Fprintf(u, "ignored: %s\n", notice)
			continue
		}
		var next int64
		if _, err := fmt.Sscanf(notice, "MAINPID=%d", &next); err == nil {
			u.main.Store(next)
		}
		fmt.Fprintf(u, "%d: %s\n", sender.Pid, notice)
	}
}

func (u *unit) mainPID() int { return int(u.main.Load()) }

// reload runs the example unit's ExecReload.
func (u *unit) reload(o operator) result {
	content, err := os.ReadFile(example("nereus.service"))
	require.NoError(o.t, err)
	_, line, _ := strings.Cut(string(content), "\nExecReload=/usr/bin/nereus ")
	line, _, _ = strings.Cut(line, "\n")
	return o.try(strings.Fields(strings.ReplaceAll(line, "$MAINPID", fmt.Sprint(u.mainPID())))...)
}

// awaitExit also proves that the process is a child of the test, as systemd needs to see it exit.
func awaitExit(t *testing.T, pid int) (code int) {
	t.Helper()
	process, err := os.FindProcess(pid)
	require.NoError(t, err)
	state, err := process.Wait()
	require.NoError(t, err)
	return state.ExitCode()
}
