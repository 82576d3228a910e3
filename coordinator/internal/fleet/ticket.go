package fleet

import (
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"strconv"
	"strings"
)

// tickets tell the slots that a coordinator dispatched from jobs that only look like them. A ticket admits one slot.
//
// It reads <instance>-<number>_<term>.<signature>, and has no term if it was issued without a lock.
type tickets struct {
	secret, instance string
	term             uint64
	count            int
	// open were issued by this instance, and no slot has shown them yet.
	open map[string]bool
	// inherited are those of other instances that a slot holds.
	inherited map[string]bool
}

func newTickets(s Settings) tickets {
	return tickets{secret: s.Secret, instance: s.Instance, open: map[string]bool{}, inherited: map[string]bool{}}
}

func (t *tickets) issue() string {
	t.count++
	serial := fmt.Sprintf("%s-%d", t.instance, t.count)
	if t.term > TermWithoutLock {
		serial += fmt.Sprint("_", t.term)
	}
	ticket := t.sign(serial)
	t.open[ticket] = true
	return ticket
}

func (t *tickets) sign(serial string) string {
	mac := hmac.New(sha256.New, []byte(t.secret))
	mac.Write([]byte("slot " + serial))
	return fmt.Sprintf("%s.%x", serial, mac.Sum(nil)[:16])
}

// termOf returns the term in which a ticket was issued.
func termOf(ticket string) uint64 {
	serial, _, _ := strings.Cut(ticket, ".")
	_, digits, _ := strings.Cut(serial, "_")
	term, _ := strconv.ParseUint(digits, 10, 64)
	return max(term, TermWithoutLock)
}

// origin is where a slot came from.
type origin int

const (
	unexamined origin = iota // its ticket has not been seen
	dispatchedHere
	inherited // from another instance
	foreign   // its ticket is forged, copied or missing
)

func (t *tickets) redeem(ticket string) origin {
	if t.open[ticket] {
		delete(t.open, ticket)
		return dispatchedHere
	}
	serial, _, _ := strings.Cut(ticket, ".")
	if t.inherited[ticket] || strings.HasPrefix(serial, t.instance+"-") || !hmac.Equal([]byte(ticket), []byte(t.sign(serial))) {
		return foreign
	}
	t.inherited[ticket] = true
	return inherited
}
