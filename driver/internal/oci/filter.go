package oci

import (
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/elastic/go-seccomp-bpf/arch"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// Offsets in the kernel's struct seccomp_data. An argument has 8 bytes, with its low half first.
const (
	numberOffset = 0
	archOffset   = 4
	argsOffset   = 16
)

// The numbers from firstPrivate on belong to one ABI alone, such as x32's and ARM's own calls. All ABIs share one
// sequence below it, at whose end the kernel adds new calls.
const firstPrivate = 512

// abi is one way to make system calls.
type abi struct {
	*arch.Info
	wideArgs bool // else the kernel reads only the low half of each argument
}

// abisOf lists the ABIs that Docker's profile allows on each architecture. One with a SeccompMask shares its ID with
// another, and must come before it.
var abisOf = map[string][]abi{
	"amd64": {{arch.X32, false}, {arch.X86_64, true}, {arch.I386, false}},
	"arm64": {{arch.AARCH64, true}, {arch.ARM, false}},
}

// code is a part of a filter. Its jumps stay inside it, or lead to its end.
type code = []bpf.Instruction

// span is a range of call numbers that are decided alike. It reaches up to the next one's first.
type span struct {
	first    uint32
	decision code
}

// compile turns a profile into a filter for the kernel. A runtime would do that at every start, and it costs more than
// the rest of the start. As with runc, calls that are newer than the profile fail with ENOSYS, so that a C library
// falls back to older ones; crun would say EPERM.
func compile(profile *specs.LinuxSeccomp, abis []abi) ([]byte, error) {
	var filter code
	for _, abi := range abis {
		spans, err := abi.spans(profile)
		if err != nil {
			return nil, err
		}
		calls := search(spans)
		if abi.SeccompMask != 0 {
			calls = when(bpf.JumpGreaterOrEqual, uint32(abi.SeccompMask), calls)
		}
		filter = slices.Concat(filter, load(archOffset), when(bpf.JumpEqual, uint32(abi.ID), append(load(numberOffset), calls...)))
	}
	raw, err := bpf.Assemble(append(filter, bpf.RetConstant{Val: unix.SECCOMP_RET_KILL_THREAD}))
	if err != nil {
		return nil, err
	}
	return binary.Append(nil, binary.LittleEndian, raw)
}

// spans returns the profile's decisions for all numbers, in order.
func (a abi) spans(profile *specs.LinuxSeccomp) ([]span, error) {
	otherwise, err := answer(profile.DefaultAction, profile.DefaultErrnoRet)
	if err != nil {
		return nil, err
	}
	rules := map[string]code{}
	for _, rule := range profile.Syscalls {
		decision, err := a.rule(rule)
		if err != nil {
			return nil, fmt.Errorf("the rule for %s: %w", rule.Names, err)
		}
		for _, name := range rule.Names {
			rules[name] = append(rules[name], decision...)
		}
	}
	decisions, newest := map[int]code{0: otherwise}, 0
	unknown := code{bpf.RetConstant{Val: unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)}}
	for _, number := range slices.Sorted(maps.Keys(a.SyscallNumbers)) {
		if decision, named := rules[a.SyscallNumbers[number]]; named {
			decisions[number], decisions[number+1] = slices.Concat(decision, otherwise), unknown
			if number < firstPrivate {
				newest, decisions[number+1] = number, otherwise
			}
		}
	}
	decisions[newest+1] = unknown

	var spans []span
	for _, number := range slices.Sorted(maps.Keys(decisions)) {
		spans = append(spans, span{uint32(number | a.SeccompMask), decisions[number]})
	}
	return slices.CompactFunc(spans, func(a, b span) bool { return slices.Equal(a.decision, b.decision) }), nil
}

// rule returns code that answers if the rule's condition holds.
func (a abi) rule(rule specs.LinuxSyscall) (code, error) {
	decision, err := answer(rule.Action, rule.ErrnoRet)
	if err != nil || len(rule.Args) == 0 {
		return decision, err
	}
	arg := rule.Args[0]
	if len(rule.Args) > 1 || max(arg.Value, arg.ValueTwo) > math.MaxUint32 {
		return nil, fmt.Errorf("only one condition on 32 bits can be compiled, not %v", rule.Args)
	}
	low, value := uint32(argsOffset+8*arg.Index), uint32(arg.Value)
	switch arg.Op {
	case specs.OpMaskedEqual:
		mask := code{bpf.ALUOpConstant{Op: bpf.ALUOpAnd, Val: value}}
		return slices.Concat(load(low), mask, when(bpf.JumpEqual, uint32(arg.ValueTwo), decision)), nil
	case specs.OpEqualTo:
		decision = append(load(low), when(bpf.JumpEqual, value, decision)...)
	case specs.OpLessThan:
		decision = append(load(low), when(bpf.JumpLessThan, value, decision)...)
	default:
		return nil, fmt.Errorf("the comparison %s cannot be compiled", arg.Op)
	}
	if a.wideArgs {
		decision = append(load(low+4), when(bpf.JumpEqual, 0, decision)...)
	}
	return decision, nil
}

func answer(action specs.LinuxSeccompAction, errno *uint) (code, error) {
	switch {
	case action == specs.ActAllow:
		return code{bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW}}, nil
	case action == specs.ActErrno && errno != nil:
		return code{bpf.RetConstant{Val: unix.SECCOMP_RET_ERRNO | uint32(*errno)}}, nil
	}
	return nil, fmt.Errorf("the action %s cannot be compiled", action)
}

// search returns a binary search for the loaded number.
func search(spans []span) code {
	if len(spans) == 1 {
		return spans[0].decision
	}
	middle := len(spans) / 2
	return append(when(bpf.JumpLessThan, spans[middle].first, search(spans[:middle])), search(spans[middle:])...)
}

func load(offset uint32) code { return code{bpf.LoadAbsolute{Off: offset, Size: 4}} }

// when skips the body unless the loaded word passes the test.
func when(test bpf.JumpTest, value uint32, body code) code {
	if len(body) > math.MaxUint8 { // too far for a conditional jump
		return append(code{bpf.JumpIf{Cond: test, Val: value, SkipTrue: 1}, bpf.Jump{Skip: uint32(len(body))}}, body...)
	}
	return append(code{bpf.JumpIf{Cond: test, Val: value, SkipFalse: uint8(len(body))}}, body...)
}
