package api

import (
	"cmp"
	"fmt"
	"strings"

	"nereus/coordinator/client"
	"nereus/coordinator/internal/execution"
	"nereus/shared/link"
	"nereus/shared/wire"
)

func checkFiles(field string, files []client.File) (err error) {
	for i := 0; err == nil && i < len(files); i++ {
		err = checkFile(fmt.Sprintf("%s[%d].", field, i), files[i])
	}
	return err
}

// checkFile checks a file entry, whose fields' names follow prefix.
func checkFile(prefix string, file client.File) error {
	var sources []string
	for _, source := range []struct {
		field string
		given bool
	}{{"content", len(file.Content) > 0}, {"blob", file.Blob != ""}, {"stdoutOf", file.StdoutOf != nil}, {"linkTarget", file.LinkTarget != ""}} {
		if source.given {
			sources = append(sources, source.field)
		}
	}
	_, modeErr := execution.ParseMode(file.Mode)
	var err error
	switch {
	case len(sources) > 1:
		err = badRequest("%s%s: give either this or %s", prefix, sources[1], sources[0])
	case len(sources) == 1 && sources[0] != "content" && strings.HasSuffix(file.Path, "/"): // Poseidon ignores a directory's content
		err = badRequest("%s%s: the path names a directory", prefix, sources[0])
	case modeErr != nil:
		err = badRequest("%smode: %v", prefix, modeErr)
	case file.Mode != "" && file.LinkTarget != "":
		err = badRequest("%smode: a link has none", prefix)
	case file.Blob != "":
		err = checkDigest(prefix+"blob", link.Digest(file.Blob))
	}
	return cmp.Or(
		checkPath(prefix+"path", file.Path), err, checkOwner(prefix+"owner", file.Owner),
		checkText(prefix+"linkTarget", file.LinkTarget, wire.MaxPathLength),
	)
}

func checkOwner(field string, owner client.Owner) error {
	if owner != "" && owner != client.OwnerRoot && owner != client.OwnerUser {
		return badRequest("%s: want root or user, got %.40q", field, owner)
	}
	return nil
}
