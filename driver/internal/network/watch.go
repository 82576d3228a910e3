package network

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// checkPause spaces the checks while the firewall keeps changing, as it does for every port that Docker publishes.
const checkPause = 100 * time.Millisecond

// watcher hears from the kernel of each change to the node's firewall, such as a reload that flushes every table.
type watcher struct {
	socket  *os.File
	running sync.WaitGroup
}

func watchFirewall(changed func()) (*watcher, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_NETFILTER)
	if err != nil {
		return nil, fmt.Errorf("watch the firewall: %w", err)
	}
	w := &watcher{socket: os.NewFile(uintptr(fd), "netfilter")}
	if err := unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: 1 << (unix.NFNLGRP_NFTABLES - 1)}); err != nil {
		return nil, errors.Join(fmt.Errorf("watch the firewall: %w", err), w.socket.Close())
	}
	news := make(chan struct{}, 1)
	w.running.Go(func() { w.listen(news) })
	w.running.Go(func() {
		for range news {
			changed()
			time.Sleep(checkPause)
		}
	})
	return w, nil
}

func (w *watcher) listen(news chan<- struct{}) {
	defer close(news)
	for message := make([]byte, 64); ; { // its content does not matter
		if _, err := w.socket.Read(message); err != nil && !errors.Is(err, unix.ENOBUFS) {
			return
		}
		select {
		case news <- struct{}{}:
		default:
		}
	}
}

func (w *watcher) stop() {
	_ = w.socket.Close()
	w.running.Wait()
}
