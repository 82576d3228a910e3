//go:build !linux

package handover

import (
	"errors"
	"net"
	"syscall"
)

// These let the command line be built elsewhere. Handovers are for Linux.

func asSibling() *syscall.SysProcAttr { return nil }

func peerOf(*net.UnixConn) (pid, uid int, err error) { return 0, 0, errors.ErrUnsupported }
