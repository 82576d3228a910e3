package account

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheUnprivilegedAccount(t *testing.T) {
	nobody := Account{"nobody", "/tmp", 65534, 65534, []uint32{65534}}
	for _, tc := range []struct {
		name, passwd, group string
		want                Account
	}{
		{"with its groups", "junk\nuser:x:5:6::/h:/bin/sh\r\n", "a:x:6:user\nb:x:7:x,user\nc:x:8:users", Account{"user", "/h", 5, 6, []uint32{6, 7}}},
		{"no files", "", "", nobody},
		{"root by another name", "user:x:0:0::/:/bin/sh", "", nobody},
		{"the id that changes nothing", "user:x:4294967295:1::/:/bin/sh", "", nobody},
	} {
		t.Run(tc.name, func(t *testing.T) { require.Equal(t, tc.want, Parse(tc.passwd, tc.group).User) })
	}
}

func TestTheDatabaseFollowsItsFiles(t *testing.T) {
	dir := t.TempDir()
	database := NewDatabase(dir)
	require.Equal(t, "5", database.Current().UserName(5))
	require.NoError(t, os.WriteFile(dir+"/passwd", []byte("user:x:5:6::/h:/bin/sh"), 0o600))
	require.Equal(t, "user", database.Current().UserName(5))
}

func FuzzParse(f *testing.F) {
	f.Add("root:x:0:0::/root:/bin/sh\nuser:x:1000:1000::/home/user:/bin/sh\n", "user:x:1000:\nsudo:x:27:user\n")
	f.Add("user:x:00:1:::", ":::")
	f.Fuzz(func(t *testing.T, passwd, group string) { require.NotZero(t, Parse(passwd, group).User.UID) })
}
