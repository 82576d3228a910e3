// Package machine runs Debian 13 under QEMU, as hosts are today: with cgroup v2, systemd, AppArmor, and Docker with the
// containerd image store. The machine is emulated, so it also runs inside a virtual machine. It reaches nothing outside itself.
package machine

import (
	"context"
	"crypto/ed25519"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/ssh"

	"nereus/e2e/internal/install"
)

// How the machine knows itself.
const (
	Name    = "node1.example.com"
	Address = "10.0.2.15"
)

// Patience is how long to wait for anything in the machine.
const Patience = 5 * time.Minute

// diskMode is QEMU's option for what becomes of the machine's writes.
type diskMode string

const (
	keepChanges    diskMode = "snapshot=off"
	discardChanges diskMode = "snapshot=on"
)

// Machine is a running one, which is reached over SSH.
type Machine struct {
	qemu    *exec.Cmd
	exited  chan struct{}
	dir     string // for the console's log, and the files that go in
	sshPort string // on this host's loopback
	key     ssh.Signer
	login   atomic.Pointer[ssh.Client]
}

// Boot starts a machine from the disk that [Build] has made, and copies files and folders into root's home there.
func Boot(files ...string) (*Machine, error) { return boot(discardChanges, files...) }

func boot(mode diskMode, files ...string) (_ *Machine, err error) {
	m := &Machine{exited: make(chan struct{})}
	if m.dir, err = os.MkdirTemp("", "machine"); err != nil {
		return nil, err
	}
	if err := m.startQEMU(mode, files); err != nil {
		return nil, errors.Join(err, os.RemoveAll(m.dir))
	}
	if err = m.awaitBoot(); err == nil {
		_, err = m.Shell("tar --no-same-owner -xf /dev/vdb")
	}
	if err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

func (m *Machine) startQEMU(mode diskMode, files []string) error {
	archive := []string{"--dereference", "-cf", filepath.Join(m.dir, "files.tar")}
	for _, file := range files {
		archive = append(archive, "-C", filepath.Dir(file), filepath.Base(file))
	}
	if err := install.Run("tar", archive...); err != nil {
		return err
	}
	_, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	if m.key, err = ssh.NewSignerFromKey(private); err != nil {
		return err
	}
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	m.sshPort = free.Addr().String()
	free.Close()

	authorized := base64.StdEncoding.EncodeToString(ssh.MarshalAuthorizedKey(m.key.PublicKey()))
	m.qemu = exec.Command("qemu-system-x86_64", "-accel", "tcg,thread=multi", "-smp", "2", "-m", "3072", "-nodefaults", "-display", "none",
		"-serial", "file:"+filepath.Join(m.dir, "console"),
		"-nic", "user,model=virtio-net-pci,restrict=on,hostfwd=tcp:"+m.sshPort+"-:22",
		"-drive", "file="+filepath.Join(cacheDir, "disk")+",format=raw,if=virtio,"+string(mode),
		"-drive", "file="+filepath.Join(m.dir, "files.tar")+",format=raw,if=virtio,readonly=on",
		"-kernel", filepath.Join(cacheDir, "kernel"), "-initrd", filepath.Join(cacheDir, "initrd"),
		"-append", "root=/dev/vda rw console=ttyS0 quiet systemd.set_credential_binary=ssh.authorized_keys.root:"+authorized)
	m.qemu.Stderr = os.Stderr
	if err := m.qemu.Start(); err != nil {
		return err
	}
	go func() {
		_ = m.qemu.Wait() // it has printed why it failed
		close(m.exited)
	}()
	return nil
}

// awaitBoot logs in, and waits until systemd has started all units.
func (m *Machine) awaitBoot() error {
	deadline := time.After(Patience)
	for {
		err := m.logIn()
		if err == nil {
			_, err = m.Shell("systemctl is-system-running --wait || { systemctl --failed; exit 1; }")
			return err
		}
		select {
		case <-time.After(time.Second):
			continue
		case <-m.exited:
		case <-deadline:
		}
		console, _ := os.ReadFile(filepath.Join(m.dir, "console"))
		return fmt.Errorf("log in to the machine: %w\n%s", err, console)
	}
}

func (m *Machine) logIn() error {
	connection, err := net.Dial("tcp", m.sshPort)
	if err != nil {
		return err
	}
	// QEMU accepts a connection even while nothing in the machine would answer it.
	giveUp := time.AfterFunc(15*time.Second, func() { connection.Close() })
	defer giveUp.Stop()
	session, channels, requests, err := ssh.NewClientConn(connection, Name, &ssh.ClientConfig{
		User: "root", Auth: []ssh.AuthMethod{ssh.PublicKeys(m.key)}, HostKeyCallback: ssh.InsecureIgnoreHostKey(),
	})
	if err == nil {
		m.login.Store(ssh.NewClient(session, channels, requests))
	}
	return err
}

// Run runs a script in root's bash, which stops at the first command that fails.
func (m *Machine) Run(script string, stdout, stderr io.Writer) error {
	session, err := m.login.Load().NewSession()
	if err != nil {
		return err
	}
	defer session.Close()
	session.Stdout, session.Stderr = stdout, stderr
	return session.Run("set -euo pipefail\n" + script)
}

// Shell is [Machine.Run], and returns the trimmed standard output. An error carries all that was printed.
func (m *Machine) Shell(script string) (string, error) {
	var stdout, stderr strings.Builder
	err := m.Run(script, &stdout, &stderr)
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s%s", script, err, &stdout, &stderr)
	}
	return strings.TrimSpace(stdout.String()), err
}

// DialContext connects from inside the machine.
func (m *Machine) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	return m.login.Load().DialContext(ctx, network, address)
}

// Reboot has systemd shut the machine down and boot it again, and waits for that.
func (m *Machine) Reboot() error {
	// With sshd gone first, the next login can only be one to the new boot.
	if _, err := m.Shell("systemctl stop ssh.service; systemd-run --on-active=1 --timer-property=AccuracySec=1 systemctl reboot"); err != nil {
		return err
	}
	m.login.Load().Close()
	return m.awaitBoot()
}

// Close pulls the plug.
func (m *Machine) Close() {
	_ = m.qemu.Process.Kill() // it may have exited
	<-m.exited
	os.RemoveAll(m.dir)
}
