package blobs

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"io"
	"os"
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/shared/link"
	"nereus/shared/wire"
)

// A blob is a letter, repeated. The cache has room for three.
const blobSize, limit = 2 * leastSize, 3 * blobSize

const caller = "course.a"

func contentOf(letter rune) []byte { return bytes.Repeat([]byte{byte(letter)}, blobSize) }

func digestsOf(letters string) (digests []link.Digest) {
	for _, letter := range letters {
		sum := sha256.Sum256(contentOf(letter))
		digests = append(digests, link.DigestOf(sum[:]))
	}
	return digests
}

func sending(content []byte) Source {
	return func(_ link.Digest, begin func(int64) (io.Writer, error)) error {
		out, err := begin(int64(len(content)))
		if err == nil {
			_, err = out.Write(content)
		}
		return err
	}
}

// hold returns how many blobs had to be fetched.
func hold(t *testing.T, c *Cache, letters string) (fetched int, release func(), err error) {
	release, err = c.Hold(t.Context(), caller, digestsOf(letters), func(digest link.Digest, begin func(int64) (io.Writer, error)) error {
		fetched++
		letter := letters[slices.Index(digestsOf(letters), digest)]
		return sending(contentOf(rune(letter)))(digest, begin)
	})
	return fetched, release, err
}

func use(t *testing.T, c *Cache, letters string) (fetched int) {
	t.Helper()
	fetched, release, err := hold(t, c, letters)
	require.NoError(t, err)
	defer release()
	for i, digest := range digestsOf(letters) {
		file, err := c.Open(caller, digest)
		require.NoError(t, err)
		content, err := io.ReadAll(file)
		require.NoError(t, errors.Join(err, file.Close()))
		require.Equal(t, contentOf(rune(letters[i])), content)
	}
	return fetched
}

func countFiles(t *testing.T, c *Cache) int {
	files, err := os.ReadDir(c.dir)
	require.NoError(t, err)
	return len(files)
}

func TestTheLongestUnusedMakesRoom(t *testing.T) {
	c := New(t.TempDir(), limit)
	var fetched []int
	for _, letters := range []string{"a", "b", "c", "aa", "d", "ac", "b", "acd"} {
		fetched = append(fetched, use(t, c, letters))
	}
	require.Equal(t, []int{1, 1, 1, 0, 1, 0, 1, 1}, fetched)
	require.Equal(t, 3, countFiles(t, c))
}

func TestHeldBlobsStay(t *testing.T) {
	c := New(t.TempDir(), limit)
	_, _, err := hold(t, c, "abcd")
	require.Equal(t, wire.TooLarge, wire.CodeOf(err))

	_, release, err := hold(t, c, "abc")
	require.NoError(t, err)
	_, _, err = hold(t, c, "d")
	require.Equal(t, wire.Unavailable, wire.CodeOf(err))
	release()
	require.Equal(t, 1, use(t, c, "d"))
}

func TestOneOfManyFetchesAndAnotherTakesOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := New(t.TempDir(), limit)
		broken, fetches := make(chan error), make(chan int, 10)
		var requests sync.WaitGroup
		requests.Go(func() {
			_, err := c.Hold(t.Context(), caller, digestsOf("a"), func(link.Digest, func(int64) (io.Writer, error)) error { return <-broken })
			assert.ErrorIs(t, err, io.ErrUnexpectedEOF)
		})
		synctest.Wait()
		for range cap(fetches) {
			requests.Go(func() {
				fetched, _, err := hold(t, c, "a")
				assert.NoError(t, err)
				fetches <- fetched
			})
		}
		synctest.Wait()
		require.Empty(t, fetches, "all wait for the first")
		broken <- io.ErrUnexpectedEOF
		requests.Wait()
		total := 0
		for range cap(fetches) {
			total += <-fetches
		}
		require.Equal(t, 1, total)
	})
}

func TestNothingUncheckedIsGivenOut(t *testing.T) {
	dir := t.TempDir()
	c := New(dir, limit)
	_, err := c.Hold(t.Context(), caller, digestsOf("a"), sending(contentOf('b')))
	require.ErrorContains(t, err, "with the digest")
	require.Zero(t, countFiles(t, c))
	_, err = c.Hold(t.Context(), caller, []link.Digest{"sha256:../token"}, sending(nil))
	require.Equal(t, wire.Invalid, wire.CodeOf(err))

	use(t, c, "abc")
	require.NoError(t, os.Remove(c.path(Key{caller, digestsOf("a")[0]})))
	require.Equal(t, 1, use(t, c, "abc"))

	require.NoError(t, os.WriteFile(c.path(Key{caller, digestsOf("b")[0]}), contentOf('x'), 0))
	require.Equal(t, 1, use(t, New(dir, limit), "abc"), "the next driver keeps the others")
	require.Equal(t, 1, countFiles(t, New(dir, blobSize)), "a lowered limit holds")
}

func TestCallersShareNoFile(t *testing.T) {
	c, digests := New(t.TempDir(), limit), digestsOf("a")
	var files []os.FileInfo
	for _, name := range []string{caller, link.DefaultCaller} {
		_, err := c.Open(name, digests[0])
		require.ErrorContains(t, err, "is not held")
		_, err = c.Hold(t.Context(), name, digests, sending(contentOf('a')))
		require.NoError(t, err)
		file, err := c.Open(name, digests[0])
		require.NoError(t, err)
		info, err := file.Stat()
		require.NoError(t, errors.Join(err, file.Close()))
		files = append(files, info)
	}
	require.False(t, os.SameFile(files[0], files[1]))
	_, err := c.Hold(t.Context(), "../other", digests, sending(nil))
	require.Equal(t, wire.Invalid, wire.CodeOf(err))
}
