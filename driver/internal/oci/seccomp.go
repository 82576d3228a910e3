package oci

import (
	"encoding/base64"
	"fmt"
	"runtime"
	"sync"

	"github.com/moby/profiles/seccomp"
	"github.com/opencontainers/runtime-spec/specs-go"

	"nereus/driver/internal/payload"
)

// filterAnnotation gives crun a compiled filter, which takes the place of the configuration's profile.
const filterAnnotation = "run.oci.seccomp_bpf_data"

// runnerProfile is Docker's default profile, for a runner's capabilities and this kernel.
var runnerProfile = sync.OnceValues(func() (*specs.LinuxSeccomp, error) {
	return seccomp.GetDefaultProfile(&specs.Spec{Process: &specs.Process{Capabilities: capabilities(payload.Capabilities())}})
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
