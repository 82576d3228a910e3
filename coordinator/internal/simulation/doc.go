// Package simulation runs the real fleets of up to three coordinators, and the verdict code, against models of Nomad, drivers and clients, on one
// goroutine and a virtual clock. A seed decides every delay and fault, so it replays a whole run:
//
//	go test ./coordinator/internal/simulation -run TestSeeds -seed 17 -v
//
// The invariants are checked after each step, and convergence once the faults have stopped.
package simulation
