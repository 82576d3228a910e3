package fleet

import (
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"strings"
)

// tickets tell the slots that a coordinator dispatched from jobs that only look like them. A ticket admits one slot.
type tickets struct {
	secret, instance string
	count            int
	// open were issued by this instance, and no slot has shown them yet.
	open map[string]bool
	// inherited were shown by the slots of earlier instances. It is nil once the first list has named them all, and from
	// then on only open tickets admit a slot.
	inherited map[string]bool
}

func newTickets(s Settings) tickets {
	return tickets{secret: s.Secret, instance: s.Instance, open: map[string]bool{}, inherited: map[string]bool{}}
}

func (t *tickets) issue() string {
	t.count++
	ticket := t.sign(fmt.Sprintf("%s-%d", t.instance, t.count))
	t.open[ticket] = true
	return ticket
}

func (t *tickets) sign(serial string) string {
	mac := hmac.New(sha256.New, []byte(t.secret))
	mac.Write([]byte("slot " + serial))
	return fmt.Sprintf("%s.%x", serial, mac.Sum(nil)[:16])
}

// origin is where a slot came from.
type origin int

const (
	unexamined origin = iota // its ticket has not been seen
	dispatchedHere
	inherited // from an earlier instance
	foreign   // its ticket is forged, copied or missing
)

func (t *tickets) redeem(ticket string) origin {
	if t.open[ticket] {
		delete(t.open, ticket)
		return dispatchedHere
	}
	serial, _, _ := strings.Cut(ticket, ".")
	if t.inherited == nil || t.inherited[ticket] || !hmac.Equal([]byte(ticket), []byte(t.sign(serial))) {
		return foreign
	}
	t.inherited[ticket] = true
	return inherited
}
