package direct

import (
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// consoleSocket is in the runtime's working folder. The runtime makes a terminal in the container, and sends its
	// other end there.
	consoleSocket = "console"
	consoleWait   = 10 * time.Second
)

func listenForTerminal(dir string) (*net.UnixListener, error) {
	folder, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	// A socket's path holds 107 bytes, which the folder's own may exceed.
	console, err := net.ListenUnix("unix", &net.UnixAddr{Name: fmt.Sprintf("/proc/self/fd/%d/%s", folder.Fd(), consoleSocket), Net: "unix"})
	if err == nil {
		console.SetUnlinkOnClose(false)
	}
	return console, err
}

func receiveTerminal(console *net.UnixListener) (*os.File, error) {
	deadline := time.Now().Add(consoleWait)
	_ = console.SetDeadline(deadline) // the next call reports a closed socket
	conn, err := console.AcceptUnix()
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	_ = conn.SetDeadline(deadline)
	control := make([]byte, unix.CmsgSpace(4))
	_, size, _, _, err := conn.ReadMsgUnix(make([]byte, unix.PathMax), control)
	if err != nil {
		return nil, err
	}
	messages, _ := unix.ParseSocketControlMessage(control[:size])
	for _, message := range messages {
		if fds, _ := unix.ParseUnixRights(&message); len(fds) == 1 {
			err := unix.SetNonblock(fds[0], true) // so that reading it takes no thread, and has a deadline
			return os.NewFile(uintptr(fds[0]), "terminal"), err
		}
	}
	return nil, errors.New("the runtime sent no terminal")
}

func resize(terminal *os.File, rows, columns uint) error {
	raw, err := terminal.SyscallConn()
	if err != nil {
		return err
	}
	size := &unix.Winsize{Row: uint16(rows), Col: uint16(columns)}
	closed := raw.Control(func(fd uintptr) { err = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, size) })
	return errors.Join(closed, err)
}
