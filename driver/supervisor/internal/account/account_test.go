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
		t.Run(tc.name, func(t *testing.T) { require.Equal(t, tc.want, Parse(tc.passwd, tc.group, DefaultName).User) })
	}
}

func TestAnAccountOfAnotherName(t *testing.T) {
	const passwd = "user:x:5:5::/u:/bin/sh\nnode:x:6:6::/n:/bin/sh\nnobody:x:99:98::/:/bin/false"
	require.Equal(t, Account{"node", "/n", 6, 6, []uint32{6, 7}}, Parse(passwd, "a:x:7:node\nb:x:8:user", "node").User)
	require.Equal(t, Account{"nobody", "/", 99, 98, []uint32{98}}, Parse(passwd, "", "nobody").User)
}

func TestTheDatabaseFollowsItsFiles(t *testing.T) {
	dir := t.TempDir()
	database := NewDatabase(dir, DefaultName)
	require.Equal(t, "5", database.Current().UserName(5))
	require.NoError(t, os.WriteFile(dir+"/passwd", []byte("user:x:5:6::/h:/bin/sh"), 0o600))
	require.Equal(t, "user", database.Current().UserName(5))
}

func FuzzParse(f *testing.F) {
	f.Add("root:x:0:0::/root:/bin/sh\nuser:x:1000:1000::/home/user:/bin/sh\n", "user:x:1000:\nsudo:x:27:user\n")
	f.Add("user:x:00:1:::", ":::")
	f.Fuzz(func(t *testing.T, passwd, group string) {
		require.NotZero(t, Parse(passwd, group, DefaultName).User.UID)
	})
}
