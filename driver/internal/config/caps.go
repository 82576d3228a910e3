package config

import (
	"fmt"
	"slices"
	"strings"
)

// AllCaps stands for every capability.
const AllCaps = "ALL"

// DockerCaps returns Docker's default. A plain task has those of them that the plugin allows, unless it says otherwise.
func DockerCaps() []string { return append(DefaultCaps(), "NET_RAW") }

// DefaultCaps returns what the plugin allows by default.
func DefaultCaps() []string {
	return strings.Fields(`AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_BIND_SERVICE SETFCAP SETGID
		SETPCAP SETUID SYS_CHROOT`)
}

var otherCaps = strings.Fields(`AUDIT_CONTROL AUDIT_READ BLOCK_SUSPEND BPF CHECKPOINT_RESTORE DAC_READ_SEARCH IPC_LOCK
	IPC_OWNER LEASE LINUX_IMMUTABLE MAC_ADMIN MAC_OVERRIDE NET_ADMIN NET_BROADCAST PERFMON SYSLOG SYS_ADMIN
	SYS_BOOT SYS_MODULE SYS_NICE SYS_PACCT SYS_PTRACE SYS_RAWIO SYS_RESOURCE SYS_TIME SYS_TTY_CONFIG WAKE_ALARM`)

// CapNames returns capabilities in Docker's spelling, whichever way they were written.
func CapNames(written []string) []string {
	names := make([]string, len(written))
	for i, name := range written {
		names[i] = strings.TrimPrefix(strings.ToUpper(strings.TrimSpace(name)), "CAP_")
	}
	return names
}

func knownCaps(field string, written []string) error {
	known := slices.Concat(DockerCaps(), otherCaps, []string{AllCaps})
	for i, name := range CapNames(written) {
		if !slices.Contains(known, name) {
			return fmt.Errorf("%s: %q is not a Linux capability", field, written[i])
		}
	}
	return nil
}
