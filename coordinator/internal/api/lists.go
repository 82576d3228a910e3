package api

import (
	"bytes"
	"encoding/json"
	"iter"
	"strings"
)

// maxDepth is how deep encoding/json lets arrays and objects nest.
const maxDepth = 10_000

// listLimits has the most entries of each array or map of any request, by the name of its field.
var listLimits = map[string]int{
	"steps": maxSteps, "files": maxFiles, "collect": maxFiles, "copy": maxFiles, "delete": maxFiles,
	"args": maxArguments, "environment": maxArguments, "labels": maxLabels, "exposedPorts": maxPorts,
}

// checkLists refuses a body with a list over its limit, and counts the entries of all its arrays and objects.
//
// It runs before the decoder, which would make a struct of a hundred bytes for each "{}," first and count afterwards. It
// leaves errors of syntax to the decoder.
func checkLists(body []byte) (entries int, err error) {
	type list struct {
		quotedName []byte
		entries    int
	}
	var open []list
	var lastString []byte
	for token := range tokens(body) {
		switch char := token[0]; {
		case char == '"':
			lastString = token
		case char == '[' || char == '{':
			if open, lastString = append(open, list{lastString, 1}), nil; len(open) > maxDepth {
				return 0, badRequest("the body's JSON is nested over %d deep", maxDepth)
			}
		case char == ',' && len(open) > 0:
			open[len(open)-1].entries++
			lastString = nil
		case (char == ']' || char == '}') && len(open) > 0:
			closed := open[len(open)-1]
			if err := checkList(closed.quotedName, closed.entries); err != nil {
				return 0, err
			}
			open, entries = open[:len(open)-1], entries+closed.entries
		}
	}
	return entries, nil
}

// tokens yields the strings of JSON, with their quotes, and its brackets, commas and colons. It copies nothing.
func tokens(text []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for at, length := 0, 0; at < len(text); at += length {
			length = 1
			switch text[at] {
			case '"':
				length = stringLength(text[at:])
			case '{', '}', '[', ']', ',', ':':
			default:
				continue
			}
			if !yield(text[at : at+length]) {
				return
			}
		}
	}
}

// stringLength measures the JSON string at the start of text, with its quotes.
func stringLength(text []byte) int {
	for length := 1; ; {
		quote := bytes.IndexByte(text[length:], '"')
		if quote < 0 {
			return len(text)
		}
		length += quote + 1
		inside := text[:length-1]
		if backslashes := len(inside) - len(bytes.TrimRight(inside, `\`)); backslashes%2 == 0 {
			return length
		}
	}
}

// checkList matches a field's name as the decoder does: with escapes, and in any case.
func checkList(quotedName []byte, entries int) error {
	const lowestLimit, longestName = maxLabels, 100
	if entries <= lowestLimit || len(quotedName) > longestName {
		return nil
	}
	var name string
	_ = json.Unmarshal(quotedName, &name) // a list in an array has no name
	for field, limit := range listLimits {
		if strings.EqualFold(field, name) {
			return checkCount(field, entries, limit)
		}
	}
	return nil
}
