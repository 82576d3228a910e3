// Package nomadproto is the part of Nomad's plugin protocol that the driver speaks.
//
// Only the names of packages, services and methods, the field numbers and the wire types are Nomad's. Fields that the
// driver has no use for are left out. After changing a .proto file, run `make generate`.
package nomadproto

//go:generate buf generate
