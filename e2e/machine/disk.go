package machine

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"nereus/e2e/internal/images"
	"nereus/e2e/internal/install"
)

// cacheDir holds the disk, the kernel and the initial RAM disk. Its number rises when the recipe changes.
var cacheDir = filepath.Join(images.CacheDir, "machine-1")

const packages = "linux-image-cloud-amd64,systemd-sysv,dbus,udev,openssh-server,apparmor,docker.io,docker-cli,crun,e2fsprogs," +
	"nftables,iptables,iproute2,containernetworking-plugins,procps,busybox-static"

// settings are written over what Debian has installed. The addresses are those of QEMU's own network.
var settings = []struct{ path, content string }{
	{"etc/fstab", ""},
	{"etc/hostname", "node1\n"},
	{"etc/hosts", "127.0.0.1 localhost\n" + Address + " " + Name + " node1\n"},
	{"etc/resolv.conf", "nameserver 10.0.2.3\n"},
	{"etc/systemd/network/wired.network", "[Match]\nName=en*\n[Network]\nAddress=" + Address + "/24\nGateway=10.0.2.2\nLinkLocalAddressing=no\n"},
	{"etc/docker/daemon.json", `{"features": {"containerd-snapshotter": true}}`},
}

// Build makes the machine's disk, unless it is cached. It needs root and a Debian mirror, and follows [images.Build].
func Build() error {
	return install.Once(cacheDir, func() error {
		install.Say("Building a Debian 13 machine into %s (once, some minutes)", cacheDir)
		if err := installDebian(); err != nil {
			return err
		}
		return importImages()
	})
}

func installDebian() error {
	root := filepath.Join(cacheDir, "root")
	// In a mount namespace, so that an interrupted run leaves no /proc mounted in the cache.
	if err := install.Run("unshare", "--mount", "debootstrap", "--variant=minbase", "--include="+packages, "trixie", root); err != nil {
		return err
	}
	for _, file := range settings {
		path := filepath.Join(root, file.path)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(file.content), 0o644)); err != nil {
			return err
		}
	}
	pack := exec.Command("bash", "-euc", `
		chroot root systemctl enable systemd-networkd
		mv root/boot/vmlinuz-* kernel
		mv root/boot/initrd.img-* initrd
		rm -rf root/var/cache/apt/archives/*.deb root/var/lib/apt/lists/*
		mkfs.ext4 -q -d root disk 20G # sparse; the driver keeps a reserve of free space
		rm -rf --one-file-system root`)
	pack.Dir = cacheDir
	_, err := install.Output(pack)
	return err
}

// importImages leaves the images on the disk, since an emulated processor takes minutes to import them.
func importImages() error {
	m, err := boot(keepChanges, images.ArchiveDir)
	if err != nil {
		return err
	}
	defer m.Close()
	// The archives get the path that they have here, which the commands of Import name.
	if _, err := m.Shell(fmt.Sprintf("mkdir -p %s; mv ~/archives %[1]s", images.CacheDir)); err != nil {
		return err
	}
	err = images.Import(func(args ...string) (string, error) { return m.Shell("docker '" + strings.Join(args, "' '") + "'") })
	if err != nil {
		return err
	}
	if _, err := m.Shell("rm -r " + images.CacheDir + " ~/.ssh; systemd-run --on-active=1 --timer-property=AccuracySec=1 systemctl poweroff"); err != nil {
		return err
	}
	<-m.exited
	return nil
}
