package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"go.yaml.in/yaml/v4"
)

// assignment is one value as its source gave it.
type assignment struct {
	// origin names the place for an error, such as "nereus.yaml:3: server.port".
	origin string
	// key is dotted and in lower case.
	key   string
	value string
	empty bool
	list  bool
	// node is the value as the file has it, if that is its source.
	file string
	node *yaml.Node
}

// maxNodes bounds the work for a file whose aliases repeat or contain each other.
const maxNodes = 10_000

// parseFile flattens a YAML file into its leaves.
func parseFile(name string, content []byte) ([]assignment, error) {
	reader := fileReader{name: name, lines: map[string]int{}}
	decoder := yaml.NewDecoder(bytes.NewReader(content))
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return reader.leaves, nil
		} else if err != nil {
			return nil, fmt.Errorf("%s: %w%s", name, err, invisibleCause(content))
		}
		for _, root := range document.Content {
			if err := reader.readRoot(root); err != nil {
				return nil, err
			}
		}
	}
}

// invisibleCause names what a paste leaves in a file, and what neither an editor nor the parser's message shows.
func invisibleCause(content []byte) string {
	for i, line := range strings.Split(string(content), "\n") {
		switch {
		case strings.HasPrefix(strings.TrimLeft(line, " "), "\t"):
			return fmt.Sprintf("; line %d is indented with a tab, and YAML wants spaces", i+1)
		case strings.Contains(line, "\u00a0"):
			return fmt.Sprintf("; line %d has a no-break space", i+1)
		}
	}
	return ""
}

type fileReader struct {
	name    string
	leaves  []assignment
	lines   map[string]int // where each key was first set
	visited int
}

func (r *fileReader) readRoot(root *yaml.Node) error {
	switch {
	case root.Kind == yaml.MappingNode:
		return r.readMapping("", root, false)
	case isNull(root):
		return nil
	}
	return fmt.Errorf("%s:%d: expected lines of the form `key: value`", r.name, root.Line)
}

// readMapping reads a mapping's own keys before those it merges with <<, which give way to them.
func (r *fileReader) readMapping(prefix string, mapping *yaml.Node, merged bool) error {
	if r.visited += 1 + len(mapping.Content); r.visited > maxNodes {
		return fmt.Errorf("%s:%d: more than %d entries, aliases counted", r.name, mapping.Line, maxNodes)
	}
	var bases []*yaml.Node
	for i := 0; i+1 < len(mapping.Content); i += 2 {
		key, value := mapping.Content[i], resolve(mapping.Content[i+1])
		var err error
		switch {
		case key.Value == "<<" && value.Kind == yaml.SequenceNode:
			bases = append(bases, value.Content...)
		case key.Value == "<<":
			bases = append(bases, value)
		case len(value.Content) == 0 && fold(prefix+key.Value) == tokensKey: // `tokens: {}` must not pass as a file without tokens
			err = r.readLeaf(prefix+key.Value, key.Line, value, merged)
		case value.Kind == yaml.MappingNode:
			err = r.readMapping(prefix+key.Value+".", value, merged)
		default:
			err = r.readLeaf(prefix+key.Value, key.Line, value, merged)
		}
		if err != nil {
			return err
		}
	}
	for _, base := range bases {
		if err := r.readMapping(prefix, resolve(base), true); err != nil {
			return err
		}
	}
	return nil
}

func (r *fileReader) readLeaf(path string, line int, value *yaml.Node, merged bool) error {
	origin := fmt.Sprintf("%s:%d: %s", r.name, line, path)
	if first, repeated := r.lines[fold(path)]; repeated {
		if merged {
			return nil
		}
		return fmt.Errorf("%s: already set on line %d", origin, first)
	}
	r.lines[fold(path)] = line
	list := value.Kind == yaml.SequenceNode
	r.leaves = append(r.leaves, assignment{
		origin: origin, key: strings.ToLower(strings.TrimSpace(path)), value: strings.TrimRight(value.Value, "\r\n"),
		file: r.name, node: value, list: list, empty: !list && (isNull(value) || value.Value == ""),
	})
	return nil
}

func resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func isNull(node *yaml.Node) bool { return node.ShortTag() == "!!null" }
