package fleet

// Reconciler gives each pool the slots that it needs, removes those that have served, and completes the verdicts that a driver
// cannot give alone. It is the only part that writes to Nomad, and no other part depends on it. Only the leader runs it.
type Reconciler struct {
	*loop
	nomad     *Picture
	runners   *Directory
	inventory *Inventory
	notices   *Notices
	refills   *Refills

	pools map[int]*pool
	slots map[string]*slotProgress
	// hardships has only the pools that have one.
	hardships map[int]hardship
}

func newReconciler(l *loop, nomad *Picture, runners *Directory, inventory *Inventory, notices *Notices, refills *Refills) *Reconciler {
	return &Reconciler{
		loop: l, nomad: nomad, runners: runners, inventory: inventory, notices: notices, refills: refills,
		pools: map[int]*pool{}, slots: map[string]*slotProgress{}, hardships: map[int]hardship{},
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
