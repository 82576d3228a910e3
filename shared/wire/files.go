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

// Copy makes a file of the Data frames that follow, or a directory if Path ends in "/". It is dated now.
type Copy struct {
	Path string `json:"path"`
}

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
