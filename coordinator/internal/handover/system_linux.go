package handover

import (
	"cmp"
	"net"
	"syscall"
)

// asSibling makes a new process a child of this one's parent.
func asSibling() *syscall.SysProcAttr { return &syscall.SysProcAttr{Cloneflags: syscall.CLONE_PARENT} }

func peerOf(conn *net.UnixConn) (pid, uid int, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, 0, err
	}
	var peer *syscall.Ucred
	failure := raw.Control(func(fd uintptr) {
		peer, err = syscall.GetsockoptUcred(int(fd), syscall.SOL_SOCKET, syscall.SO_PEERCRED)
	})
	if err = cmp.Or(failure, err); err != nil {
		return 0, 0, err
	}
	return int(peer.Pid), int(peer.Uid), nil
}
