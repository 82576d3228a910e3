//go:build !crashpoints

// Package crashpoint lets fault tests kill the coordinator between two steps. It does nothing unless built with the
// tag crashpoints.
package crashpoint

// Reach marks a point.
func Reach(string) {}
