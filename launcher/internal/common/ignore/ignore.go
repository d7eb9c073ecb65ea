// Package ignore matches paths against patterns in the syntax of gitignore(5).
// It reads no file and needs no git. A path is a list of its names.
package ignore

import (
	"fmt"
	"slices"
	"strings"
)

// Verdict is what the last pattern that matches a path says of it.
type Verdict int

// These are the verdicts. A pattern that starts with "!" gives Negated.
const (
	Unmentioned Verdict = iota
	Matched
	Negated
)

// Rules are patterns, of which later ones win. The zero value has none.
type Rules []pattern

type pattern struct {
	// names are its parts between slashes.
	names []string
	// depth is how many names lead to the directory that it applies to.
	depth int
	// anchored says that it matches the whole path from there, and not just the last name.
	anchored         bool
	negated, dirOnly bool
	// file, number and text say where its line is and how it reads.
	file, text string
	number     int
}

// anyDepth is the part that matches any number of names.
const anyDepth = "**"

// Lines splits a file's text, which may have a byte order mark and CRLF endings.
func Lines(text string) []string {
	lines := strings.Split(strings.TrimPrefix(text, "\uFEFF"), "\n")
	for i, line := range lines {
		lines[i] = strings.TrimSuffix(line, "\r")
	}
	return lines
}

// With returns r and then the patterns of lines, which apply to the directory that
// depth names lead to. It leaves r as it is.
func (r Rules) With(lines []string, depth int) Rules { return r.WithFile("", lines, depth) }

// WithFile is like With, but takes all the lines of a file, so that Source can name one.
func (r Rules) WithFile(file string, lines []string, depth int) Rules {
	r = slices.Clip(r)
	for i, line := range lines {
		if strings.HasPrefix(line, "#") {
			continue
		}
		p := pattern{depth: depth, file: file, number: i + 1, text: line}
		line, p.negated = strings.CutPrefix(trimSpaces(line), "!")
		line, p.dirOnly = strings.CutSuffix(line, "/")
		if line == "" {
			continue
		}
		p.anchored, p.names = strings.Contains(line, "/"), strings.Split(strings.TrimPrefix(line, "/"), "/")
		for i, name := range p.names {
			if len(name) > 1 && strings.Trim(name, "*") == "" {
				p.names[i] = anyDepth
			} else if i < len(p.names)-1 && endsInQuote(name) {
				p.names[i] = name[:len(name)-1] // a quoted slash is a slash
			}
		}
		// "a/**" is all that is in a, but not a itself.
		if p.anchored && p.names[len(p.names)-1] == anyDepth {
			p.names = append(p.names, "*")
		}
		r = append(r, p)
	}
	return r
}

// trimSpaces drops the spaces at the end of a line, unless a backslash quotes one.
func trimSpaces(line string) string {
	trimmed := strings.TrimRight(line, " ")
	if trimmed != line && endsInQuote(trimmed) {
		return trimmed + " "
	}
	return trimmed
}

func endsInQuote(text string) bool { return (len(text)-len(strings.TrimRight(text, `\`)))%2 == 1 }

// Match judges a path by itself, whatever the verdicts on the directories above it.
// The path must lie below the directories of all the patterns.
func (r Rules) Match(path []string, isDir bool) Verdict {
	switch p := r.last(path, isDir); {
	case p == nil:
		return Unmentioned
	case p.negated:
		return Negated
	}
	return Matched
}

// Source names the line that decides a Match, as in "/code/.gitignore:3 (data/)", or returns "".
func (r Rules) Source(path []string, isDir bool) string {
	if p := r.last(path, isDir); p != nil {
		return fmt.Sprintf("%s:%d (%s)", p.file, p.number, p.text)
	}
	return ""
}

func (r Rules) last(path []string, isDir bool) *pattern {
	for i := len(r) - 1; i >= 0; i-- {
		switch p := &r[i]; {
		case p.dirOnly && !isDir:
		case p.anchored && !matchNames(p.names, path[p.depth:]):
		case !p.anchored && !matchName(p.names[0], path[len(path)-1]):
		default:
			return p
		}
	}
	return nil
}

// NegatesBelow reports whether a pattern with "!" spells out a path that leads
// through dir, as "!build/lib.so" does for build.
func (r Rules) NegatesBelow(dir []string) bool {
	return slices.ContainsFunc(r, func(p pattern) bool {
		if !p.negated || !p.anchored {
			return false
		}
		for i, name := range dir[p.depth:] {
			if p.names[i] == anyDepth {
				return i > 0
			} else if i == len(p.names)-1 || !matchName(p.names[i], name) {
				return false
			}
		}
		return true
	})
}
