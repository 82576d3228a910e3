package wire

import (
	"bytes"
	"time"
)

// An archive travels as Members, so that only the coordinator reads and writes the tar format.

// Unpack fills a directory, which it makes if need be. Any number of Members follow, then Done; the answer is Updated.
//
// No link below the directory is followed, and nothing is done after the first failure. A directory that exists keeps its
// owner and gains no permission. It takes the date of its Member, which should therefore come again after all that it holds.
type Unpack struct {
	Path    string `json:"path"`
	ForUser bool   `json:"forUser,omitempty"`
}

// Pack is answered by a Member for each directory, file and symbolic link below a directory, then Done. They come depth
// first, and sorted within each directory. What cannot be read is left out.
type Pack struct {
	Path       string `json:"path"`
	Privileged bool   `json:"privileged,omitempty"`
}

// MemberType is a Member's kind of file.
type MemberType string

// The types.
const (
	RegularFile MemberType = "file"
	Directory   MemberType = "directory"
	SymLink     MemberType = "symlink"
	HardLink    MemberType = "hardlink"
)

// Member is one entry of an archive. The content of a regular file follows in Data frames of exactly Size bytes.
type Member struct {
	// Name is relative to the archive's directory. Names are bytes, since JSON's strings hold only UTF-8.
	Name []byte     `json:"name"`
	Type MemberType `json:"type"`
	// Target is that of a symbolic link, or for a hard link the Name of an earlier file.
	Target   []byte    `json:"target,omitempty"`
	Size     int64     `json:"size,omitempty"`
	Mode     uint32    `json:"mode"` // within ModeBits
	Modified time.Time `json:"modified"`
}

// IsMemberName reports whether a path stays below its directory, and is spelt in the shortest way.
func IsMemberName(path []byte) bool {
	for name := range bytes.SplitSeq(path, []byte("/")) {
		if name := string(name); name == "" || name == "." || name == ".." {
			return false
		}
	}
	return len(path) <= MaxPathLength && bytes.IndexByte(path, 0) < 0
}

func (Unpack) Kind() Kind { return KindUnpack }
func (Pack) Kind() Kind   { return KindPack }
func (Member) Kind() Kind { return KindMember }
