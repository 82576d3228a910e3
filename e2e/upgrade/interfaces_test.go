//go:build slow

package upgrade_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"nereus/e2e/cluster"
	"nereus/e2e/internal/install"
)

func output(t *testing.T, dir, program string, args ...string) string {
	t.Helper()
	cmd := exec.Command(program, args...)
	cmd.Dir = dir
	text, err := install.Output(cmd)
	require.NoError(t, err)
	return text
}

// keeps checks that list finds in this checkout all that it finds in the release.
func keeps(t *testing.T, list func(root string) []string) {
	t.Helper()
	promised := list(released(""))
	require.NotEmpty(t, promised)
	present := list(cluster.Root())
	for _, name := range promised {
		assert.Contains(t, present, name)
	}
}

func TestExportedGoPackagesStayCompatible(t *testing.T) {
	apidiff := filepath.Join(cluster.Root(), ".cache", "apidiff")
	for _, path := range []string{"nereus/coordinator/client", "nereus/shared/verdict"} {
		promised := filepath.Join(t.TempDir(), "api")
		output(t, released(""), apidiff, "-w", promised, path)
		assert.Empty(t, output(t, cluster.Root(), apidiff, "-incompatible", promised, path), path)
	}
}

func TestRoutesAndFieldsStay(t *testing.T) {
	keeps(t, func(root string) (names []string) {
		document, err := openapi3.NewLoader().LoadFromFile(filepath.Join(root, "coordinator/internal/api/openapi.yaml"))
		require.NoError(t, err)
		for path, item := range document.Paths.Map() {
			for method, operation := range item.Operations() {
				route := method + " " + path
				names = append(names, route)
				for _, parameter := range operation.Parameters {
					names = append(names, route+" takes "+parameter.Value.Name)
				}
				if body := operation.RequestBody; body != nil {
					names = append(names, jsonFields(route+" takes ", body.Value.Content)...)
				}
				for status, response := range operation.Responses.Map() {
					names = append(names, jsonFields(route+" answers "+status+" with ", response.Value.Content)...)
				}
			}
		}
		return names
	})
}

func jsonFields(prefix string, content openapi3.Content) []string {
	if media := content.Get("application/json"); media != nil {
		return fields(prefix, media.Schema)
	}
	return nil
}

// fields names the properties of a schema to any depth.
func fields(prefix string, schema *openapi3.SchemaRef) (names []string) {
	if schema == nil {
		return nil
	}
	for name, property := range schema.Value.Properties {
		names = append(append(names, prefix+"."+name), fields(prefix+"."+name, property)...)
	}
	for _, part := range append(openapi3.SchemaRefs{schema.Value.Items, schema.Value.AdditionalProperties.Schema}, schema.Value.AllOf...) {
		names = append(names, fields(prefix, part)...)
	}
	return names
}

func TestCommandsAndFlagsStay(t *testing.T) {
	keeps(t, func(root string) []string { return commandsAndFlags(t, filepath.Join(root, "bin/nereus")) })
}

// commandsAndFlags asks the program's shell completion for all that may follow the words.
func commandsAndFlags(t *testing.T, program string, words ...string) (names []string) {
	for _, begun := range []string{"", "-"} {
		for line := range strings.Lines(output(t, "", program, append(append([]string{"__complete"}, words...), begun)...)) {
			word, _, described := strings.Cut(line, "\t")
			if !described || word == "help" {
				continue
			}
			names = append(names, strings.Join(append(words, word), " "))
			if !strings.HasPrefix(word, "-") {
				names = append(names, commandsAndFlags(t, program, append(words, word)...)...)
			}
		}
	}
	return names
}

func TestPluginAndTaskFieldsStay(t *testing.T) {
	tag := regexp.MustCompile(`hcl:"(\w+)`)
	keeps(t, func(root string) (names []string) {
		for _, file := range []string{"plugin.go", "task.go"} {
			source, err := os.ReadFile(filepath.Join(root, "driver/internal/config", file))
			require.NoError(t, err)
			for _, match := range tag.FindAllStringSubmatch(string(source), -1) {
				names = append(names, file+" "+match[1])
			}
		}
		return names
	})
}
