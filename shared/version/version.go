// Package version names the build.
package version

// Both are set by the linker.
var (
	// Number is a semantic version, because Nomad refuses a plugin with any other.
	Number = "0.1.0"
	// Commit is the revision that was built.
	Commit = "unknown"
)
