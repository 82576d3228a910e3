package oci

import (
	"encoding/binary"
	"slices"
	"testing"

	"github.com/elastic/go-seccomp-bpf/arch"
	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

const (
	allowed      = unix.SECCOMP_RET_ALLOW
	notPermitted = unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)
	noSuchCall   = unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)
)

// compiled returns a function that asks the compiled runners' profile about one call.
func compiled(t *testing.T, goarch string) func(a *arch.Info, number int, firstArg uint64) uint32 {
	profile, err := runnerProfile()
	require.NoError(t, err)
	filter, err := compile(profile, abisOf[goarch])
	require.NoError(t, err)
	raw := make([]bpf.RawInstruction, len(filter)/8)
	require.Less(t, len(raw), unix.BPF_MAXINSNS)
	_, err = binary.Decode(filter, binary.LittleEndian, raw)
	require.NoError(t, err)
	instructions, known := bpf.Disassemble(raw)
	require.True(t, known)
	machine, err := bpf.NewVM(instructions)
	require.NoError(t, err)
	return func(a *arch.Info, number int, firstArg uint64) uint32 {
		words := [16]uint32{0: uint32(number | a.SeccompMask), 1: uint32(a.ID), 4: uint32(firstArg), 5: uint32(firstArg >> 32)}
		data, _ := binary.Append(nil, binary.BigEndian, words) // this machine is made for packets
		answer, err := machine.Run(data)
		require.NoError(t, err)
		return uint32(answer)
	}
}

func profileAllows(profile *specs.LinuxSeccomp, name string, firstArg uint64) bool {
	fails := func(arg specs.LinuxSeccompArg) bool {
		return !map[specs.LinuxSeccompOperator]bool{
			specs.OpEqualTo: firstArg == arg.Value, specs.OpLessThan: firstArg < arg.Value, specs.OpMaskedEqual: firstArg&arg.Value == arg.ValueTwo,
		}[arg.Op]
	}
	return slices.ContainsFunc(profile.Syscalls, func(rule specs.LinuxSyscall) bool {
		return rule.Action == specs.ActAllow && slices.Contains(rule.Names, name) && !slices.ContainsFunc(rule.Args, fails)
	})
}

func TestTheFilterAllowsExactlyWhatTheProfileDoes(t *testing.T) {
	profile, err := runnerProfile()
	require.NoError(t, err)
	args := []uint64{1<<32 - 1, 1<<64 - 1, 1<<32 | unix.AF_INET, 1<<32 | unix.AF_VSOCK}
	for bit := range uint64(64) {
		args = append(args, bit, 1<<bit)
	}
	numbers := []int{0xf0000, 0xf0001, 0xf0002, 0xf0003, 0xf0005, 0xf0007, 1<<30 - 1} // ARM's own calls, and the last before x32's
	for number := range 600 {
		numbers = append(numbers, number)
	}
	for goarch, abis := range abisOf {
		ask := compiled(t, goarch)
		for _, a := range abis {
			for _, number := range numbers {
				name, tried := a.SyscallNumbers[number], args[:2]
				if name == "socket" || name == "clone" || name == "personality" {
					tried = args
				}
				for _, arg := range tried {
					read := arg
					if !a.wideArgs {
						read = uint64(uint32(arg))
					}
					require.Equal(t, profileAllows(profile, name, read), ask(a.Info, number, arg) == allowed, "%s: %d %s(%#x)", a.Name, number, name, arg)
				}
			}
		}
	}
}

func TestHowTheFilterRefuses(t *testing.T) {
	ask := compiled(t, "amd64")
	for _, a := range []*arch.Info{arch.X86_64, arch.I386, arch.X32} {
		require.Equal(t, notPermitted, ask(a, a.SyscallNames["unshare"], 0), a.Name)
		require.Equal(t, notPermitted, ask(a, a.SyscallNames["clone"], unix.CLONE_NEWUSER), a.Name)
		require.Equal(t, noSuchCall, ask(a, a.SyscallNames["clone3"], 0), a.Name)
		require.Equal(t, noSuchCall, ask(a, firstPrivate-1, 0), "%s: a call that is newer than the profile", a.Name)
	}
	require.EqualValues(t, unix.SECCOMP_RET_KILL_THREAD, ask(arch.ARM, arch.ARM.SyscallNames["read"], 0))
}

func TestARuleThatCannotBeCompiledIsNotLeftOut(t *testing.T) {
	for want, rule := range map[string]specs.LinuxSyscall{
		"SCMP_ACT_LOG": {Action: specs.ActLog},
		"SCMP_CMP_NE":  {Action: specs.ActAllow, Args: []specs.LinuxSeccompArg{{Op: specs.OpNotEqual}}},
		"one":          {Action: specs.ActAllow, Args: []specs.LinuxSeccompArg{{Op: specs.OpEqualTo}, {Op: specs.OpEqualTo}}},
		"32 bits":      {Action: specs.ActAllow, Args: []specs.LinuxSeccompArg{{Op: specs.OpEqualTo, Value: 1 << 32}}},
	} {
		_, err := compile(&specs.LinuxSeccomp{DefaultAction: specs.ActAllow, Syscalls: []specs.LinuxSyscall{rule}}, abisOf["amd64"])
		require.ErrorContains(t, err, want)
	}
}
