package sshconfig

import (
	"os"
	"path"
	"slices"
	"strings"
)

// outline holds the only parts of ssh_config that can make two hosts differ.
// Each "ssh -G" costs about as much as a whole login, so hosts that match the
// same Host patterns share one. Anything doubtful gives no outline.
type outline struct {
	patterns  []string // of all Host lines
	hostnames []string // the values of all HostName lines
}

// readOutline scans the files that the log of "ssh -G -v" says were read.
func readOutline(log string) *outline {
	if !strings.Contains(log, "OpenSSH_") {
		return nil
	}
	o := &outline{}
	for line := range strings.Lines(log) {
		name, ok := strings.CutPrefix(strings.TrimSpace(line), "debug1: Reading configuration data ")
		if !ok {
			continue
		}
		text, err := os.ReadFile(strings.TrimSuffix(name, " (parse only)"))
		if err != nil || !o.scan(string(text)) {
			return nil
		}
	}
	return o
}

// scan adds one file, and reports whether only its Host lines tell hosts apart.
func (o *outline) scan(text string) bool {
	for line := range strings.Lines(text) {
		words := strings.FieldsFunc(line, func(r rune) bool { return strings.ContainsRune(" \t\r\n=,", r) })
		if len(words) < 2 {
			continue
		}
		values := words[1:]
		switch keyword := strings.ToLower(strings.ReplaceAll(words[0], `"`, "")); keyword {
		case "host":
			if strings.ContainsAny(line, `"'\[`) {
				return false
			}
			for _, pattern := range values {
				o.patterns = append(o.patterns, strings.TrimPrefix(pattern, "!"))
			}
		case "match":
			// Red Hat ships "Match final all".
			if slices.ContainsFunc(values, func(v string) bool { return v != "all" && v != "final" }) {
				return false
			}
		case "canonicalizehostname":
			return false
		case "hostname", "user", "hostkeyalias", "include", "userknownhostsfile", "identityagent", "proxyjump":
			// ssh expands these before it prints them.
			if strings.ContainsAny(line, `%"'\`) {
				return false
			}
			if keyword == "hostname" {
				o.hostnames = append(o.hostnames, strings.ToLower(values[0]))
			}
		}
	}
	return true
}

// class returns t with its name replaced by the patterns that the name matches.
func (o *outline) class(t Target) Target {
	if t.Name != strings.ToLower(t.Name) {
		return t // versions of ssh differ in when they fold case
	}
	matched := " "
	for _, pattern := range o.patterns {
		for _, spelling := range []string{pattern, strings.ToLower(pattern)} {
			if ok, _ := path.Match(spelling, t.Name); ok {
				matched += spelling + " "
			}
		}
	}
	t.Name = matched
	return t
}

// general reports whether an answer holds for every host of its class, apart from the name. It
// does unless a HostName line may have supplied the name.
func (o *outline) general(a answer) bool {
	return a.options.get("hostname") == a.asked && !slices.Contains(o.hostnames, a.asked)
}
