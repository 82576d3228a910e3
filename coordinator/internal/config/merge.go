package config

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

// merger applies the sources to a Config in order, and collects what it has to say about them.
type merger struct {
	config       *Config
	poseidon     poseidon
	poseidonKeys map[string]parser
	own          map[string]setting // by folded name
	warned       map[string]bool
	warnings     []string
	mistakes     []error
	// tokensOrigin is where the file has a list of tokens, if it does.
	tokensOrigin string
}

func newMerger(c *Config) *merger {
	m := &merger{config: c, own: map[string]setting{}, warned: map[string]bool{}}
	m.poseidonKeys = c.poseidonKeys(&m.poseidon)
	for _, s := range c.settings() {
		m.own[fold(s.name)] = s
		m.set(s.parser, assignment{origin: "default of " + s.name, value: s.initial})
	}
	return m
}

func (m *merger) set(p parser, a assignment) {
	var err error
	if a.list {
		err = errors.New("expected one value, not a list")
	} else if !a.empty {
		err = p.set(a.value)
	}
	if err != nil {
		m.mistakes = append(m.mistakes, fmt.Errorf("%s: %w", a.origin, err))
	}
}

// applyPoseidon returns the file's keys that are not Poseidon's.
func (m *merger) applyPoseidon(file []assignment, variables map[string]string) (rest []assignment) {
	for _, a := range file {
		if !m.setPoseidonKey(a) {
			rest = append(rest, a)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		path, ok := strings.CutPrefix(name, poseidonPrefix)
		if !ok {
			continue
		}
		key := strings.ToLower(strings.ReplaceAll(path, "_", "."))
		if !m.setPoseidonKey(assignment{origin: name, key: key, value: variables[name]}) {
			m.warnings = append(m.warnings, name+": unknown variable"+suggest(name, m.poseidonVariables()))
		}
	}
	if err := m.poseidon.applyTo(m.config); err != nil {
		m.mistakes = append(m.mistakes, err)
	}
	return rest
}

func (m *merger) setPoseidonKey(a assignment) (known bool) {
	key := fold(a.key)
	if p, ok := m.poseidonKeys[key]; ok {
		m.set(p, a)
		return true
	}
	why, ok := whyMeaningless(key)
	if ok && !a.empty && !m.warned[key] {
		m.warned[key] = true
		m.warnings = append(m.warnings, fmt.Sprintf("%s has no meaning in Nereus: %s", a.origin, why))
	}
	return ok || a.empty && m.isSection(key)
}

func (m *merger) isSection(key string) bool {
	return slices.ContainsFunc(m.keys(), func(known string) bool { return strings.HasPrefix(known, key+".") })
}

func (m *merger) applyOwn(file []assignment, variables map[string]string, flags *pflag.FlagSet) {
	for _, a := range file {
		if s, ok := m.own[fold(a.key)]; ok {
			m.set(s.parser, a)
		} else if a.key == tokensKey || strings.HasPrefix(a.key, tokensKey+".") {
			m.readTokens(a)
		} else {
			m.mistakes = append(m.mistakes, fmt.Errorf("%s: %s", a.origin, m.describeUnknown(a.key)))
		}
	}
	var names []string
	for _, s := range m.config.settings() {
		names = append(names, s.variable())
		if value, ok := variables[s.variable()]; ok {
			m.set(s.parser, assignment{origin: s.variable(), value: value})
		}
	}
	m.warnOfTypos(variables, append(names, fileVariable))
	flags.Visit(func(flag *pflag.Flag) {
		if s, ok := m.own[fold(flag.Name)]; ok {
			m.set(s.parser, assignment{origin: "--" + flag.Name, value: flag.Value.String()})
		}
	})
}

// warnOfTypos passes over variables that resemble no setting: the command line has some of its own.
func (m *merger) warnOfTypos(variables map[string]string, known []string) {
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		if !strings.HasPrefix(strings.ToUpper(name), variablePrefix) || slices.Contains(known, name) {
			continue
		}
		if hint := suggest(name, known); hint != "" {
			m.warnings = append(m.warnings, name+": unknown variable"+hint)
		}
	}
}

func (m *merger) describeUnknown(key string) string {
	if m.isSection(fold(key)) {
		return "expected a section of `key: value` lines, indented"
	}
	return "unknown key" + suggest(key, m.keys())
}

func (m *merger) keys() []string {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(m.poseidonKeys)), maps.Keys(meaningless))
	for _, s := range m.own {
		keys = append(keys, s.key())
	}
	keys = append(keys, tokensKey)
	slices.Sort(keys)
	return keys
}

func (m *merger) poseidonVariables() []string {
	var names []string
	for _, key := range slices.Sorted(maps.Keys(m.poseidonKeys)) {
		names = append(names, poseidonPrefix+strings.ToUpper(strings.ReplaceAll(key, ".", "_")))
	}
	return names
}

func suggest(name string, candidates []string) string {
	if meant, ok := closest(name, candidates); ok {
		return "; did you mean " + meant + "?"
	}
	return ""
}
