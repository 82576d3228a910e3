// Package record finds Nomad's records in the text that people save and paste: event streams, allocations,
// evaluations, nodes, jobs, and tasks' states and events, as lines, arrays or concatenated objects, with anything around them.
package record

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"unicode/utf16"
)

// Damage is a record that could not be read.
type Damage struct {
	File    string `json:"file"`
	Line    int    `json:"line"`
	Problem string `json:"problem"`
}

func (d Damage) String() string { return fmt.Sprintf("%s:%d: %s", d.File, d.Line, d.Problem) }

// The scan decodes an object again for each one around it that is no record. maxDecodesPerByte bounds that work for
// deeply nested text; Nomad's records nest five deep.
const maxDecodesPerByte = 64

// objectStart matches an object's brace and first key, or the quote that opens a string which holds an object, as in a
// log line. Braces in other text are no damage.
var objectStart = regexp.MustCompile(`\{\s*"|"\[?\{\\"`)

// decoration is what pasting puts between the tokens: the marks of a quoted mail, a terminal's colours and a web page's spaces.
var decoration = regexp.MustCompile(`(?m)^>[> ]*|\x1b\[[\d;]*m|\x{a0}`)

// Read adds the records in content, and notes those that are damaged.
func (s *Set) Read(file string, content []byte) {
	text := decoration.ReplaceAll(toUTF8(content), []byte(" "))
	scan := scanner{set: s, file: file, text: text, line: 1, bytesLeft: new(maxDecodesPerByte * (len(text) + 1024))}
	scan.run()
}

func toUTF8(content []byte) []byte {
	var order binary.ByteOrder
	switch {
	case bytes.HasPrefix(content, []byte{0xFF, 0xFE}): // what PowerShell's > writes
		order = binary.LittleEndian
	case bytes.HasPrefix(content, []byte{0xFE, 0xFF}):
		order = binary.BigEndian
	default:
		return content
	}
	units := make([]uint16, len(content)/2)
	for i := range units {
		units[i] = order.Uint16(content[2*i:])
	}
	return []byte(string(utf16.Decode(units)))
}

// scanner tries each place where an object starts. It enters every object that is no record, so arrays, the frames of
// an event stream and logs in JSON need no rules of their own, and what is sound within a damaged record is still read.
type scanner struct {
	set  *Set
	file string
	text []byte
	// bytesLeft is how much may still be decoded, also by the scanners of quoted text.
	bytesLeft *int

	at, line int
	// brokenUntil is where the last damaged record broke. The objects within it that are still open break at the same
	// place, and are not reported again.
	brokenUntil int
	// eventsEnd is where the last event ended that stood in no task's state. enteredTask is for the next such event.
	eventsEnd   int
	enteredTask string
}

func (s *scanner) run() {
	for {
		match := objectStart.FindIndex(s.text[s.at:])
		if match == nil {
			return
		}
		s.advance(match[0])
		if *s.bytesLeft < 0 {
			s.damaged(s.line, "objects are nested too deeply; the rest was not read")
			return
		}
		if s.text[s.at] == '"' {
			s.advance(s.readQuoted())
		} else {
			s.advance(s.readObject())
		}
	}
}

func (s *scanner) advance(length int) {
	s.line += bytes.Count(s.text[s.at:s.at+length], []byte("\n"))
	s.at += length
}

// readObject and readQuoted return how far the scan moves on.
func (s *scanner) readObject() int {
	object, err := s.decode()
	if err != nil {
		s.enter()
		return 1
	}
	switch known, err := s.add(object); {
	case err != nil:
		s.damaged(s.line, err.Error())
	case !known:
		s.enter()
		return 1
	}
	return len(object)
}

func (s *scanner) add(object []byte) (known bool, err error) {
	var has shape
	switch err := json.Unmarshal(object, &has); {
	case err != nil:
		return true, err
	case has.isTaskState():
		return true, s.addTaskState(object)
	case has.isTaskEvent():
		return true, s.addTaskEvent(object)
	}
	return s.set.add(object, has)
}

func (s *scanner) readQuoted() int {
	quoted, err := s.decode()
	var text string
	if err != nil || json.Unmarshal(quoted, &text) != nil {
		return 1
	}
	oneLine := bytes.ReplaceAll([]byte(text), []byte("\n"), []byte(" "))
	inner := scanner{set: s.set, file: s.file, text: oneLine, line: s.line, bytesLeft: s.bytesLeft}
	inner.run()
	return len(quoted)
}

func (s *scanner) decode() (value json.RawMessage, err error) {
	rest := s.text[s.at:]
	err = json.NewDecoder(bytes.NewReader(rest)).Decode(&value)
	if err == nil {
		*s.bytesLeft -= len(value)
		return value, nil
	}
	length, problem := len(rest), "the record is cut off"
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		length, problem = int(syntax.Offset), "the record is damaged: "+syntax.Error()
		if below := bytes.Count(rest[:length-1], []byte("\n")); below > 0 {
			problem += ", on line " + strconv.Itoa(s.line+below)
		}
	}
	*s.bytesLeft -= length
	if end := s.at + length; end > s.brokenUntil {
		s.brokenUntil = end
		s.damaged(s.line, problem)
	}
	return nil, err
}

// damaged names each line once: a stray quote breaks more than one object.
func (s *scanner) damaged(line int, problem string) {
	if n := len(s.set.Damage); n > 0 && s.set.Damage[n-1].File == s.file && s.set.Damage[n-1].Line == line {
		return
	}
	s.set.Damage = append(s.set.Damage, Damage{s.file, line, problem})
}
