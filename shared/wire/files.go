package wire

// Limits of file operations.
const (
	MaxPathLength = 4095    // bytes, the kernel's own limit
	MaxEntries    = 100_000 // in one listing; past it List fails with TooLarge
)

// Update changes files. Any number of Delete and Copy follow, which are done in order, then Done; the answer is
// Updated. A file whose content is cut off by a lost connection is not made.
type Update struct{}

// Delete removes a path with all below it, and forgives a missing one. "./*" empties the working directory, but for dot
// files.
type Delete struct {
	Path string `json:"path"`
}

// ExtendedUpdate is an Update whose copies may have Attributes. It has a kind of its own, so that an older driver or
// supervisor refuses it, where it would ignore new fields.
type ExtendedUpdate struct{}

// Copy makes a file of the Data frames that follow, or a directory if Path ends in "/". It is dated now.
type Copy struct {
	Path string `json:"path"`
	Attributes
	// Blob is for the driver, which then supplies the content. A link.HoldBlobs must have named it.
	Blob string `json:"blob,omitempty"`
	// StdoutOf is the id of an execution whose stdout the driver has kept, and supplies likewise.
	StdoutOf string `json:"stdoutOf,omitempty"`
}

// Attributes say how a copy differs from the default: a file of root's with the mode 0744, or a directory with 1777.
type Attributes struct {
	// ForUser gives it to the unprivileged account, with the directories that its path implies.
	ForUser bool    `json:"forUser,omitempty"`
	Mode    *uint32 `json:"mode,omitempty"` // within ModeBits
	// LinkTarget makes it a symbolic link.
	LinkTarget string `json:"linkTarget,omitempty"`
}

// ModeBits are the permissions and the sticky bit. No file gets a bit that sets the user or group.
const ModeBits = 0o1777

// Updated answers an Update. A change that fails does not stop the later ones.
type Updated struct {
	Failed   int      `json:"failed,omitempty"`
	Failures []string `json:"failures,omitempty"` // the first few, each naming its path
}

// List is answered by any number of Entries, then Done.
type List struct {
	Path       string `json:"path"`
	Recursive  bool   `json:"recursive,omitempty"`
	Privileged bool   `json:"privileged,omitempty"`
}

// ListHidden is a List that includes dot files.
type ListHidden List

// Entries is a part of a listing.
type Entries []Entry

// Entry describes a file as `ls -l` would.
type Entry struct {
	Name        string `json:"name"`
	Type        string `json:"type"`
	LinkTarget  string `json:"linkTarget,omitempty"`
	Size        int64  `json:"size"`
	Modified    int64  `json:"modified"` // Unix seconds
	Permissions string `json:"permissions"`
	Owner       string `json:"owner"`
	Group       string `json:"group"`
}

// Download is answered by FileInfo, Data frames of exactly that size, then Done.
type Download struct {
	Path       string `json:"path"`
	Privileged bool   `json:"privileged,omitempty"`
}

// FileInfo precedes a download's content.
type FileInfo struct {
	Size int64 `json:"size"`
}

func (Update) Kind() Kind   { return KindUpdate }
func (Delete) Kind() Kind   { return KindDelete }
func (Copy) Kind() Kind     { return KindCopy }
func (Updated) Kind() Kind  { return KindUpdated }
func (List) Kind() Kind     { return KindList }
func (Entries) Kind() Kind  { return KindEntries }
func (Download) Kind() Kind { return KindDownload }
func (FileInfo) Kind() Kind { return KindFileInfo }

func (ExtendedUpdate) Kind() Kind { return KindExtendedUpdate }
func (ListHidden) Kind() Kind     { return KindListHidden }
