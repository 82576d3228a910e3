package journal

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"

	bolt "go.etcd.io/bbolt"

	"nereus/shared/link"
)

// Format 1 is a bbolt file with these buckets:
//
//	meta        "format" -> "1"; "forgotten" -> sealed link.Revisions, if any ending was dropped
//	tasks       task id -> sealed Task
//	executions  task id "/" execution id -> sealed Execution
//	slots       slot id -> sealed Slot; missing until a slot has been open, and ignored by drivers that know none
//
// A sealed record is the CRC-32 of its JSON (4 bytes, big endian) and that JSON. Fields may be added within a format.
const format = "1"

var (
	metaBucket      = []byte("meta")
	taskBucket      = []byte("tasks")
	executionBucket = []byte("executions")
	slotBucket      = []byte("slots")
	formatKey       = []byte("format")
)

const forgottenKey = "forgotten"

type record interface {
	Task | Execution | Slot | link.Revisions
}

// errDamaged marks a file that cannot be trusted, as opposed to one that cannot be reached just now.
var errDamaged = errors.New("the journal is damaged")

func seal[R record](record *R) ([]byte, error) {
	text, err := json.Marshal(record)
	if err != nil {
		return nil, err
	}
	return append(binary.BigEndian.AppendUint32(nil, crc32.ChecksumIEEE(text)), text...), nil
}

func unseal[R record](sealed []byte) (*R, error) {
	if len(sealed) < crc32.Size || binary.BigEndian.Uint32(sealed) != crc32.ChecksumIEEE(sealed[crc32.Size:]) {
		return nil, errors.New("wrong checksum")
	}
	record := new(R)
	return record, json.Unmarshal(sealed[crc32.Size:], record)
}

func initialize(tx *bolt.Tx) error {
	for _, name := range [][]byte{metaBucket, taskBucket, executionBucket} {
		if _, err := tx.CreateBucket(name); err != nil {
			return err
		}
	}
	return tx.Bucket(metaBucket).Put(formatKey, []byte(format))
}

func readContents(tx *bolt.Tx) (contents Contents, err error) {
	meta := tx.Bucket(metaBucket)
	if meta == nil {
		return contents, errors.New("it names no format")
	}
	if found := string(meta.Get(formatKey)); found != format {
		return contents, fmt.Errorf("it has format %q, and this driver reads format %s", found, format)
	}
	if sealed := meta.Get([]byte(forgottenKey)); sealed != nil {
		forgotten, err := unseal[link.Revisions](sealed)
		if err != nil {
			return contents, fmt.Errorf("record %q: %w", forgottenKey, err)
		}
		contents.Forgotten = *forgotten
	}
	if contents.Tasks, err = readBucket[Task](tx, taskBucket); err != nil {
		return contents, err
	}
	if tx.Bucket(slotBucket) != nil {
		if contents.Slots, err = readBucket[Slot](tx, slotBucket); err != nil {
			return contents, err
		}
	}
	contents.Executions, err = readBucket[Execution](tx, executionBucket)
	return contents, err
}

func readBucket[R record](tx *bolt.Tx, name []byte) (records []*R, err error) {
	bucket := tx.Bucket(name)
	if bucket == nil {
		return nil, fmt.Errorf("it lacks its %s", name)
	}
	err = bucket.ForEach(func(key, sealed []byte) error {
		record, err := unseal[R](sealed)
		if err != nil {
			return fmt.Errorf("record %.80q: %w", key, err)
		}
		records = append(records, record)
		return nil
	})
	return records, err
}

func (c Change) apply(tx *bolt.Tx) error {
	if c.forgotten != nil {
		return store(tx.Bucket(metaBucket), forgottenKey, c.forgotten)
	}
	if c.key.slot != "" {
		slots, err := tx.CreateBucketIfNotExists(slotBucket)
		if err != nil {
			return err
		}
		return store(slots, c.key.slot, c.slot)
	}
	if c.key.execution == "" {
		return store(tx.Bucket(taskBucket), c.key.task, c.task)
	}
	return store(tx.Bucket(executionBucket), c.key.task+"/"+c.key.execution, c.execution)
}

func store[R record](bucket *bolt.Bucket, key string, record *R) error {
	if record == nil {
		return bucket.Delete([]byte(key))
	}
	sealed, err := seal(record)
	if err != nil {
		return err
	}
	return bucket.Put([]byte(key), sealed)
}
