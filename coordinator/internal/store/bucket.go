package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"nereus/shared/link"
)

const (
	// usedSuffix names an empty object beside an entry, whose date is that of the last use. S3 can date the entry itself anew
	// only by copying it.
	usedSuffix = ".used"
	// A service that stays silent for stallTimeout has failed an attempt.
	stallTimeout, attempts = 10 * time.Second, 2
)

// bucket is a backend in an S3 service.
type bucket struct {
	client       minio.Core
	name, prefix string
}

func newBucket(address string, patience time.Duration) (*bucket, error) {
	location, err := url.Parse(address)
	if err != nil || location.Scheme != "http" && location.Scheme != "https" || location.User != nil || strings.Trim(location.Path, "/") == "" {
		return nil, errors.New("store_s3: want an address such as https://s3.example.com/BUCKET or …/BUCKET/PREFIX, without credentials")
	}
	secure := location.Scheme == "https"
	transport, err := minio.DefaultTransport(secure)
	if err != nil {
		return nil, err
	}
	transport.IdleConnTimeout = patience / 2
	transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := (&net.Dialer{Timeout: patience}).DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return impatientConn{conn, patience}, nil
	}
	client, err := minio.NewCore(location.Host, &minio.Options{
		Creds: credentials.NewEnvAWS(), Region: os.Getenv("AWS_REGION"), Secure: secure, Transport: transport, MaxRetries: attempts,
	})
	if err != nil {
		return nil, fmt.Errorf("store_s3: %w", err)
	}
	name, prefix, _ := strings.Cut(strings.Trim(location.Path, "/")+"/", "/")
	return &bucket{*client, name, prefix}, nil
}

// impatientConn fails once no byte has moved for a while. A limit on whole requests would cut off large blobs.
type impatientConn struct {
	net.Conn
	patience time.Duration
}

func (c impatientConn) Read(p []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(c.patience))
	return c.Conn.Read(p)
}

func (c impatientConn) Write(p []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(c.patience))
	return c.Conn.Write(p)
}

func translate(err error) error {
	if minio.ToErrorResponse(err).Code == minio.NoSuchKey {
		return fs.ErrNotExist
	}
	return err
}

// adopt signs the request with the digest, so that the service can refuse a damaged body.
func (b *bucket) adopt(ctx context.Context, key string, draft *os.File, size int64, digest link.Digest) error {
	options := minio.PutObjectOptions{DisableContentSha256: true} // no signature for each chunk
	_, err := b.client.PutObject(ctx, b.name, b.prefix+key, io.NewSectionReader(draft, 0, size), size, "", digest.Hex(), options)
	return err
}

func (b *bucket) open(ctx context.Context, key string) (io.ReadCloser, int64, error) {
	content, object, _, err := b.client.GetObject(ctx, b.name, b.prefix+key, minio.GetObjectOptions{})
	if err == nil && object.Size < 0 {
		err = errors.Join(errors.New("the service's answer has no length"), content.Close())
	}
	return content, object.Size, translate(err)
}

func (b *bucket) stat(ctx context.Context, key string) (entry, error) {
	object, err := b.client.StatObject(ctx, b.name, b.prefix+key, minio.StatObjectOptions{})
	if err != nil {
		return entry{}, translate(err)
	}
	found := entry{key, object.Size, object.LastModified}
	mark, err := b.client.StatObject(ctx, b.name, b.prefix+key+usedSuffix, minio.StatObjectOptions{})
	if err = translate(err); errors.Is(err, fs.ErrNotExist) {
		return found, nil
	}
	if mark.LastModified.After(found.used) {
		found.used = mark.LastModified
	}
	return found, err
}

func (b *bucket) touch(ctx context.Context, key string) error {
	_, err := b.client.PutObject(ctx, b.name, b.prefix+key+usedSuffix, strings.NewReader(""), 0, "", "", minio.PutObjectOptions{DisableContentSha256: true})
	return err
}

// remove takes the mark first, since nothing would find one that is left alone.
func (b *bucket) remove(ctx context.Context, key string) error {
	if err := b.client.RemoveObject(ctx, b.name, b.prefix+key+usedSuffix, minio.RemoveObjectOptions{}); err != nil {
		return err
	}
	return b.client.RemoveObject(ctx, b.name, b.prefix+key, minio.RemoveObjectOptions{})
}

// list dates each entry by its upload.
func (b *bucket) list(ctx context.Context, prefix string, visit func(entry)) error {
	for object := range b.client.ListObjectsIter(ctx, b.name, minio.ListObjectsOptions{Prefix: b.prefix + prefix, Recursive: true}) {
		if object.Err != nil {
			return object.Err
		}
		if !strings.HasSuffix(object.Key, usedSuffix) && !strings.HasSuffix(object.Key, "/") {
			visit(entry{strings.TrimPrefix(object.Key, b.prefix), object.Size, object.LastModified})
		}
	}
	return ctx.Err()
}

func (b *bucket) names(ctx context.Context, prefix, after string, n int) (first []string, err error) {
	prefix = b.prefix + prefix
	for object := range b.client.ListObjectsIter(ctx, b.name, minio.ListObjectsOptions{Prefix: prefix, StartAfter: prefix + after, Recursive: true}) {
		if object.Err != nil {
			return nil, object.Err
		}
		if first = append(first, strings.TrimPrefix(object.Key, prefix)); len(first) == n {
			break
		}
	}
	return first, ctx.Err()
}
