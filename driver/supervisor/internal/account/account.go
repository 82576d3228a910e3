// Package account reads an image's users and groups.
package account

import (
	"iter"
	"slices"
	"strconv"
	"strings"
)

// DefaultName is that of the unprivileged account, unless the environment gives another.
const DefaultName = "user"

// Account is an identity that programs run as.
type Account struct {
	Name     string
	Home     string
	UID, GID uint32
	Groups   []uint32
}

// Table is what /etc/passwd and /etc/group say.
type Table struct {
	Root Account
	// User is the unprivileged account. If the image has none, or makes it root, it is nobody, at home in /tmp.
	User Account

	users, groups map[uint32]string
}

// Parse reads the two files' contents, and skips lines that make no sense.
func Parse(passwd, group, userName string) *Table {
	t := &Table{
		Root:   Account{Name: "root", Home: "/root"},
		User:   Account{Name: "nobody", Home: "/tmp", UID: 65534, GID: 65534},
		users:  map[uint32]string{0: "root"},
		groups: map[uint32]string{0: "root"},
	}
	found := false
	for uid, fields := range records(passwd, 7, t.users) {
		gid, ok := parseID(fields[3])
		if ok && fields[0] == userName && uid != 0 && !found {
			t.User, found = Account{Name: userName, Home: fields[5], UID: uid, GID: gid}, true
		}
	}
	t.User.Groups = []uint32{t.User.GID}
	for gid, fields := range records(group, 4, t.groups) {
		if slices.Contains(strings.Split(fields[3], ","), t.User.Name) && !slices.Contains(t.User.Groups, gid) {
			t.User.Groups = append(t.User.Groups, gid)
		}
	}
	return t
}

// For returns the account of an operation.
func (t *Table) For(privileged bool) Account {
	if privileged {
		return t.Root
	}
	return t.User
}

// UserName returns the name of a user id, or else the number.
func (t *Table) UserName(uid uint32) string { return nameOf(t.users, uid) }

// GroupName returns the name of a group id, or else the number.
func (t *Table) GroupName(gid uint32) string { return nameOf(t.groups, gid) }

func nameOf(names map[uint32]string, id uint32) string {
	if name, ok := names[id]; ok {
		return name
	}
	return strconv.FormatUint(uint64(id), 10)
}

// records yields the id and fields of each line, and notes the first name of each id.
func records(file string, fieldCount int, names map[uint32]string) iter.Seq2[uint32, []string] {
	return func(yield func(uint32, []string) bool) {
		for line := range strings.Lines(file) {
			fields := strings.Split(strings.TrimRight(line, "\r\n"), ":")
			if len(fields) < fieldCount {
				continue
			}
			id, ok := parseID(fields[2])
			if !ok {
				continue
			}
			if _, named := names[id]; !named {
				names[id] = fields[0]
			}
			if !yield(id, fields) {
				return
			}
		}
	}
}

// parseID refuses the largest id, which the kernel reads as "leave unchanged".
func parseID(text string) (uint32, bool) {
	id, err := strconv.ParseUint(text, 10, 32)
	return uint32(id), err == nil && id != 1<<32-1
}
