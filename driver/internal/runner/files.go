package runner

import (
	"io"
	"os"

	"nereus/shared/link"
	"nereus/shared/wire"
)

// serveFiles serves an operation on files, and refuses any other.
func (r *Runner) serveFiles(client *wire.Conn, frame wire.Frame) error {
	switch frame.Kind {
	case link.KindHoldBlobs:
		return wire.Handle(frame, func(request link.HoldBlobs) error { return r.holdBlobs(client, request) })
	case wire.KindUpdate:
		return serveUpdate[wire.Update](r, client, frame)
	case wire.KindExtendedUpdate:
		return serveUpdate[wire.ExtendedUpdate](r, client, frame)
	case wire.KindUnpack:
		return serveUpdate[wire.Unpack](r, client, frame)
	case wire.KindList:
		return serveRead[wire.List](r, client, frame, checkListing())
	case wire.KindListHidden:
		return serveRead[wire.ListHidden](r, client, frame, checkListing())
	case wire.KindDownload:
		return serveRead[wire.Download](r, client, frame, checkDownload())
	case wire.KindPack:
		return serveRead[wire.Pack](r, client, frame, checkArchive())
	default:
		return wire.Failf(wire.Unsupported, "this driver knows no operation of kind %d in a runner", frame.Kind)
	}
}

func serveUpdate[M wire.Message](r *Runner, client *wire.Conn, frame wire.Frame) error {
	return serve(r, client, frame, func(client *wire.Conn, request M) error { return r.updateFiles(client, request) })
}

func serveRead[M wire.Message](r *Runner, client *wire.Conn, frame wire.Frame, check answerCheck) error {
	return serve(r, client, frame, func(client *wire.Conn, request M) error {
		return r.transfer(client, request, func(x *exchange) { x.relayInput(client, allowNothing) }, check)
	})
}

// transfer relays an operation on files.
func (r *Runner) transfer(client *wire.Conn, request wire.Message, relayInput func(*exchange), check answerCheck) error {
	if err := r.noteUse(); err != nil {
		return err
	}
	x, err := r.open(request)
	if err != nil {
		return err
	}
	defer x.close()
	go relayInput(x)
	return x.relayAnswer(client, check)
}

// holdBlobs gets blobs into the node's cache, and keeps them there while it serves the update that follows.
func (r *Runner) holdBlobs(client *wire.Conn, request link.HoldBlobs) error {
	if err := r.noteUse(); err != nil {
		return err
	}
	release, err := r.Blobs.Hold(r.ctx, r.Entry.Task().Caller(), request.Digests, func(digest link.Digest, begin func(int64) (io.Writer, error)) error {
		if err := client.Send(link.WantBlob{Digest: digest}); err != nil {
			return err
		}
		return client.ReceiveFile(begin)
	})
	if err != nil && r.ctx.Err() != nil {
		return r.whyNotServed()
	}
	if err != nil {
		return err
	}
	defer release()
	if err := client.Send(wire.Done{}); err != nil {
		return err
	}
	frame, err := client.Receive()
	if err != nil {
		return err
	}
	return r.serveFiles(client, frame)
}

// sourceOf opens the file on the node that has a copy's content. It is nil if the content follows in Data frames.
func (r *Runner) sourceOf(change wire.Copy) (*os.File, error) {
	if change.Blob != "" {
		return r.Blobs.Open(r.Entry.Task().Caller(), link.Digest(change.Blob))
	}
	if change.StdoutOf != "" {
		return r.kept.read(change.StdoutOf)
	}
	return nil, nil
}
