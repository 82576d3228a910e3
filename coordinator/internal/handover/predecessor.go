package handover

import (
	"context"
	"fmt"
	"net"
)

// Predecessor is the process that has started this one, and serves until this one takes over.
type Predecessor struct {
	Offer
	channel
}

func (p *Process) inherit() error {
	channel, err := openChannel(own(channelDescriptor))
	if err != nil {
		return fmt.Errorf("%s is set, but no coordinator has started this one: %w", successorVariable, err)
	}
	p.Predecessor = &Predecessor{channel: channel}
	var first opening
	if err := channel.receive(context.Background(), &first); err != nil {
		return fmt.Errorf("read the predecessor's offer: %w", err)
	}
	if first.Format != format {
		return fmt.Errorf("the running program hands over in format %d, and this one knows %d: restart instead", first.Format, format)
	}
	p.Predecessor.Offer = first.Offer
	if first.Lifeline {
		p.lifeline = own(lifelineDescriptor)
		go p.dieWithAnchor()
	}
	for i, socket := range first.Sockets {
		file := own(firstSocketDescriptor + i)
		socket.Listener, err = net.FileListener(file)
		if file.Close(); err != nil {
			return fmt.Errorf("take the predecessor's sockets: %w", err)
		}
		p.Sockets = append(p.Sockets, socket)
	}
	return nil
}

// AwaitTurn says that this process could serve, and returns when it is to. Meanwhile it calls link with the drivers that
// the predecessor sends over.
func (p *Predecessor) AwaitTurn(ctx context.Context, link func(drivers []string) Links) error {
	for links := (Links{}); ; {
		var next order
		err := p.send(report{Links: links})
		if err == nil {
			err = p.receive(ctx, &next)
		}
		if err != nil {
			return fmt.Errorf("the handover broke off: %w", err)
		}
		if next.TakeOver {
			return nil
		}
		links = link(next.Drivers)
	}
}
