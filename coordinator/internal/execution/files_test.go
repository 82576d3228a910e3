package execution

import (
	"bytes"
	"cmp"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/coordinator/client"
	"nereus/coordinator/internal/budget"
	"nereus/coordinator/internal/store"
	"nereus/shared/link"
	"nereus/shared/wire"
)

var blobContent = bytes.Repeat([]byte("blob"), 1<<20)

// copyBlob copies a stored blob to a driver that plays those acts.
func copyBlob(t *testing.T, acts ...func(*wire.Conn, link.Digest)) error {
	all, err := store.New(store.Options{Dir: t.TempDir(), Size: 8 << 20})
	require.NoError(t, err)
	blobs, digest := all.Of(link.DefaultCaller), link.Digest(client.Digest(blobContent))
	_, err = blobs.Put(t.Context(), digest, bytes.NewReader(blobContent), -1)
	require.NoError(t, err)
	driver := &script{}
	for _, act := range acts {
		driver.acts = append(driver.acts, func(conn *wire.Conn) {
			assert.Equal(t, []link.Digest{digest}, expect[link.HoldBlobs](t, conn).Digests)
			act(conn, digest)
		})
	}
	files := []client.File{{Path: "a", Blob: string(digest)}, {Path: "b", Blob: string(digest)}}
	_, err = Runner{Coordinator: driver, Blobs: blobs}.Update(t.Context(), client.FileUpdate{Copy: files})
	return err
}

func TestABlobIsSentAgainAfterABreak(t *testing.T) {
	var got bytes.Buffer
	require.NoError(t, copyBlob(t, func(conn *wire.Conn, digest link.Digest) {
		_ = conn.Send(link.WantBlob{Digest: digest})
		expect[wire.FileInfo](t, conn)
	}, func(conn *wire.Conn, digest link.Digest) {
		_ = conn.Send(link.WantBlob{Digest: digest})
		assert.NoError(t, conn.ReceiveFile(func(int64) (io.Writer, error) { return &got, nil }))
		_ = conn.Send(wire.Done{})
		expect[wire.Update](t, conn)
		assert.Equal(t, wire.Copy{Path: "a", Blob: string(digest)}, expect[wire.Copy](t, conn))
		expect[wire.Copy](t, conn)
		expect[wire.Done](t, conn)
		_ = conn.Send(wire.Updated{})
	}))
	require.True(t, bytes.Equal(blobContent, got.Bytes()))
}

func TestADriverGetsOnlyTheBlobsOfItsRequest(t *testing.T) {
	require.ErrorIs(t, copyBlob(t, func(conn *wire.Conn, _ link.Digest) {
		_ = conn.Send(link.WantBlob{Digest: link.Digest(client.Digest(nil))})
	}), wire.ErrProtocol)
}

func TestADriverThatStopsReadingABlobIsHeard(t *testing.T) {
	full := wire.Failf(wire.TooLarge, "no room")
	require.Equal(t, full, copyBlob(t, func(conn *wire.Conn, digest link.Digest) {
		_ = conn.Send(link.WantBlob{Digest: digest})
		expect[wire.FileInfo](t, conn)
		_ = conn.Send(full)
		<-t.Context().Done()
	}))
}

func TestAnOlderRunnerIsRefusedByName(t *testing.T) {
	memory := budget.New(1 << 20).Open()
	update := func(file client.File) func(Runner) error {
		return func(r Runner) error {
			_, err := r.Update(t.Context(), client.FileUpdate{Copy: []client.File{file}})
			return err
		}
	}
	for i, tc := range []struct {
		feature string
		request func(Runner) error
	}{
		{"blobs", update(client.File{Path: "a", Blob: client.Digest(nil)})},
		{"owner", update(client.File{Path: "a", Owner: client.OwnerUser})},
		{"mode", update(client.File{Path: "a", Mode: "0000"})},
		{"linkTarget", update(client.File{Path: "a", LinkTarget: "b"})},
		{"hidden", func(r Runner) error { _, err := r.List(t.Context(), wire.List{}, true, memory); return err }},
		{"archives", func(r Runner) error { return r.Pack(t.Context(), wire.Pack{}, nil) }},
		{"archives", func(r Runner) error {
			_, err := r.Unpack(t.Context(), wire.Unpack{}, strings.NewReader(""), memory)
			return err
		}},
	} {
		err := tc.request(scripted(func(conn *wire.Conn) {
			first, _ := conn.Receive()
			assert.Greater(t, first.Kind, wire.KindFileInfo, "the release knows the kind of request %d, and would ignore what is new", i)
			_ = conn.Send(wire.Failf(wire.Unsupported, "unknown kind"))
		}))
		require.Equal(t, wire.Unsupported, wire.CodeOf(err))
		require.ErrorContains(t, err, tc.feature)
	}
	require.Equal(t, wire.Update{}, Runner{}.updateOf(client.File{Path: "a", Owner: client.OwnerRoot}).request)
}

func TestAHostileSupervisorMakesNoArchiveThatEscapes(t *testing.T) {
	// A name that ends in "/" is a directory, and in "@" a link.
	for names, accepted := range map[string]bool{
		"a/ a/b/ a/b/c a/d@ a.txt b": true,
		"../a":                       false, "/a": false, "a/ a/../../b": false, "a@ a/b": false, "a@ a/ a/b": false, "a/ b a/c": false, "a/b": false, "a@ a": false,
	} {
		var answer []wire.Message
		for name := range strings.FieldsSeq(names) {
			kind := cmp.Or(map[byte]wire.MemberType{'/': wire.Directory, '@': wire.SymLink}[name[len(name)-1]], wire.RegularFile)
			answer = append(answer, wire.Member{Name: []byte(strings.TrimRight(name, "/@")), Type: kind, Target: []byte("/etc")})
		}
		err := scripted(answering(append(answer, wire.Done{})...)).Pack(t.Context(), wire.Pack{}, func() io.Writer { return io.Discard })
		if accepted {
			require.NoError(t, err)
		} else {
			require.ErrorIs(t, err, wire.ErrProtocol, names)
		}
	}
}
