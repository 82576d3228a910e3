package fleet

// Reconciler keeps each pool at its size, removes the slots that have served, and completes the verdicts that a driver
// cannot give alone. It is the only part that writes to Nomad, and no other part depends on it.
type Reconciler struct {
	*loop
	nomad     *Picture
	runners   *Directory
	inventory *Inventory
	claims    *Claims

	pools map[int]*pool
	slots map[string]*slotProgress
	// starving holds the pools whose claims wait for room in the cluster.
	starving map[int]bool
}

func newReconciler(l *loop, nomad *Picture, runners *Directory, inventory *Inventory, claims *Claims) *Reconciler {
	return &Reconciler{
		loop: l, nomad: nomad, runners: runners, inventory: inventory, claims: claims,
		pools: map[int]*pool{}, slots: map[string]*slotProgress{}, starving: map[int]bool{},
	}
}

// reconcile follows the other parts' review of the same subject.
func (r *Reconciler) reconcile(s subject) {
	switch s.kind {
	case taskKind:
		r.reconcileTask(s.id)
	case slotKind:
		r.reconcileSlot(s.id)
	case poolKind:
		r.reconcilePool(s.environment)
	default:
	}
}
