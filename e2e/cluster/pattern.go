package cluster

import (
	"regexp"
	"strings"
)

// onlyTest returns the -run pattern that selects one test, and those of its subtests that the user's pattern selects.
func onlyTest(name, selected string) string {
	names := strings.Split(name, "/")
	var exact []string
	for _, name := range names {
		exact = append(exact, "^"+regexp.QuoteMeta(name)+"$")
	}
	var patterns []string
	for _, alternative := range splitOutsideBrackets(selected, '|') {
		if levels := splitOutsideBrackets(alternative, '/'); matches(levels, names) {
			patterns = append(patterns, strings.Join(append(exact, levels[min(len(levels), len(names)):]...), "/"))
		}
	}
	if len(patterns) == 0 { // package testing rewrites a pattern's spaces, for instance
		return strings.Join(exact, "/")
	}
	return strings.Join(patterns, "|")
}

func matches(levels, names []string) bool {
	for i := range min(len(levels), len(names)) {
		if matched, _ := regexp.MatchString(levels[i], names[i]); !matched { // package testing has checked the syntax
			return false
		}
	}
	return true
}

func splitOutsideBrackets(pattern string, separator byte) (parts []string) {
	depth, start := 0, 0
	for i := 0; i < len(pattern); i++ {
		switch c := pattern[i]; {
		case c == '\\':
			i++
		case c == '(' || c == '[':
			depth++
		case c == ')' || c == ']':
			depth--
		case c == separator && depth == 0:
			parts, start = append(parts, pattern[start:i]), i+1
		}
	}
	return append(parts, pattern[start:])
}
