package oci

import (
	"encoding/base64"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/moby/profiles/seccomp"
	"github.com/opencontainers/runtime-spec/specs-go"

	"nereus/driver/internal/payload"
)

// filterAnnotation gives crun a compiled filter, which takes the place of the configuration's profile.
const filterAnnotation = "run.oci.seccomp_bpf_data"

// lateAdditions are calls that the profile allows and Docker 20.10 does not. They stay refused, so that no engine's own
// containers are confined more strictly than direct ones.
var lateAdditions = strings.Fields(`cachestat fchmodat2 futex_requeue futex_wait futex_wake getxattrat listmount listxattrat
	map_shadow_stack mseal name_to_handle_at pkey_alloc pkey_free pkey_mprotect process_vm_readv process_vm_writev
	removexattrat setxattrat statmount`)

// runnerProfile is Docker's default profile for a runner's capabilities and this kernel, without lateAdditions.
var runnerProfile = sync.OnceValues(func() (*specs.LinuxSeccomp, error) {
	profile, err := seccomp.GetDefaultProfile(&specs.Spec{Process: &specs.Process{Capabilities: capabilities(payload.Capabilities())}})
	if err != nil {
		return nil, err
	}
	for i, rule := range profile.Syscalls {
		profile.Syscalls[i].Names = slices.DeleteFunc(rule.Names, func(name string) bool { return slices.Contains(lateAdditions, name) })
	}
	return profile, nil
})

// runnerFilter is runnerProfile as the value of filterAnnotation.
var runnerFilter = sync.OnceValues(func() (string, error) {
	profile, err := runnerProfile()
	if err != nil {
		return "", err
	}
	filter, err := compile(profile, abisOf[runtime.GOARCH])
	return base64.StdEncoding.EncodeToString(filter), err
})

func setSeccomp(config *specs.Spec, crun bool) (err error) {
	if crun && abisOf[runtime.GOARCH] != nil {
		config.Annotations = map[string]string{}
		config.Annotations[filterAnnotation], err = runnerFilter()
		// A runtime that ignored the annotation would refuse every call, rather than none.
		config.Linux.Seccomp = &specs.LinuxSeccomp{DefaultAction: specs.ActErrno}
	} else {
		config.Linux.Seccomp, err = runnerProfile()
	}
	if err != nil {
		return fmt.Errorf("make the seccomp filter: %w", err)
	}
	return nil
}
