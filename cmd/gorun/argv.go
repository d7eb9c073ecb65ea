package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/xrash/smetrics"

	"github.com/gorun/gorun/hostfile"
)

const (
	// passedOn is the placeholder of a flag that takes another program's options.
	passedOn = "OPTIONS"
	// valueSeparator joins a flag's values into one. No argument can hold it.
	valueSeparator = "\x00"
)

// normalise rewrites the flags at the head of args, in any spelling that
// horovodrun's argparse accepts, as the --name=value words that urfave/cli accepts.
// It returns those words, and the arguments that follow the flags.
func (r *request) normalise(args []string) (flags, rest []string) {
	rivals := map[string]*flag{}
	for len(args) > 0 && strings.HasPrefix(args[0], "-") && args[0] != "-" {
		word, start := args[0], args
		args = args[1:]
		if word == "--" {
			break
		}
		f, values, err := r.table.resolve(word, args)
		if rest, refused := r.refuseForeign(word, args, f, err); refused {
			args = rest
			continue
		}
		r.fail(err)
		if f == nil {
			continue
		}
		// A misspelt flag takes the values of the one suggested, so that later
		// flags are still read: --report may be among them.
		want := len(strings.Fields(f.arg))
		for len(values) < want && len(args) > 0 && r.table.isValue(f, args[0]) {
			values = append(values, args[0])
			args = args[1:]
		}
		if err != nil {
			continue
		}
		if len(values) != want {
			r.fail(f.valueCountError())
			continue
		}
		switch f.name() {
		case "-x":
			r.conceal(values[0], len(args))
		case "--hostfile":
			r.typedHost = word == "-host"
		case "--hosts":
			args = r.refuseStrayHosts(values[0], args)
		}
		if rival := rivals[f.rivalry]; rival != nil && rival != f {
			r.fail(fmt.Errorf("%s and %s exclude each other", rival.name(), f.name()))
		} else if f.rivalry != "" {
			rivals[f.rivalry] = f
		}
		r.given[f.name()] = true
		r.typed.add(f, start[:len(start)-len(args)])
		flags = append(flags, f.name()+"="+strings.Join(values, valueSeparator))
	}
	return flags, args
}

// resolve finds the flag that word names, and any value attached to it. With an
// error, the flag is a guess or nil.
func (t table) resolve(word string, following []string) (*flag, []string, error) {
	name, value, attached := strings.Cut(word, "=")
	var values []string
	if attached {
		values = []string{value}
	}
	if f := t.named(name); f != nil {
		if !attached && len(following) > 0 {
			value = following[0]
		}
		if f.yields == nil || !f.yields(value, attached) {
			return f, values, nil
		}
	}
	// horovodrun's flags go first, so that no flag of gorun's makes their abbreviations ambiguous.
	for _, added := range []bool{false, true} {
		var found []*flag
		for _, f := range t.flags() {
			if f.added == added && (f.abbreviatedBy(name) || f.joinedIn(word)) {
				found = append(found, f)
			}
		}
		switch {
		case len(found) > 1:
			var names []string
			for _, f := range found {
				names = append(names, f.name())
			}
			return nil, nil, fmt.Errorf("%s is ambiguous: it could be %s", name, strings.Join(names, ", "))
		case len(found) == 1 && found[0].abbreviatedBy(name):
			return found[0], values, nil
		case len(found) == 1:
			return found[0], []string{word[2:]}, nil
		}
	}
	var spellings []string
	for _, f := range t.flags() {
		spellings = append(spellings, f.spellings()...)
	}
	if guess := nearest(name, slips(name, spellings)); guess != "" {
		return t.named(guess), values, fmt.Errorf("unknown flag %s; did you mean %s?", name, guess)
	}
	return nil, nil, fmt.Errorf("unknown flag %s; gorun --help-all lists them", name)
}

func (t table) named(spelling string) *flag {
	for _, f := range t.flags() {
		if slices.Contains(f.spellings(), spelling) {
			return f
		}
	}
	return nil
}

func (f *flag) abbreviatedBy(name string) bool {
	return strings.Trim(name, "-") != "" &&
		slices.ContainsFunc(f.spellings(), func(s string) bool { return strings.HasPrefix(s, name) })
}

// joinedIn reports whether word is f's letter followed by its value, as in -p2222.
func (f *flag) joinedIn(word string) bool {
	return f.arg != "" && slices.Contains(f.spellings(), word[:2])
}

// isValue tells f's value from a flag that follows because the value is missing.
func (t table) isValue(f *flag, word string) bool {
	if f.arg == passedOn {
		return t.named(word) == nil && word != "--"
	}
	return !looksLikeFlag(word) || strings.Contains(word, " ")
}

func looksLikeFlag(word string) bool {
	_, err := parseReal(word)
	return len(word) > 1 && word[0] == '-' && err != nil
}

// meansBindingArgs reports whether --bind was given mpirun's options.
func meansBindingArgs(next string, _ bool) bool { return looksLikeFlag(next) }

// meansTimestamps reports whether --prefix has no format, being followed by
// another flag or by the command.
func meansTimestamps(next string, attached bool) bool {
	if attached || strings.ContainsAny(next, "{ ") {
		return false
	}
	return onPath(next) || looksLikeFlag(next) || isAssignment(next)
}

func (f *flag) valueCountError() error {
	if f.arg == "" {
		return fmt.Errorf("%s takes no value", f.name())
	}
	return fmt.Errorf("%s needs a value: %s %s", f.name(), f.name(), f.arg)
}

// refuseStrayHosts catches -H a:1 b:1, which would run a program named b:1.
func (r *request) refuseStrayHosts(first string, args []string) (rest []string) {
	hosts := []string{strings.Trim(first, ",")}
	for len(args) > 0 && (args[0] == "," || isHostWithSlots(args[0])) {
		hosts = append(hosts, strings.Trim(args[0], ","))
		args = args[1:]
	}
	if len(hosts) > 1 {
		hosts = slices.DeleteFunc(hosts, func(h string) bool { return h == "" })
		r.fail(fmt.Errorf("put a comma between hosts, and no space: -H %s", strings.Join(hosts, ",")))
	}
	return args
}

func isHostWithSlots(word string) bool {
	if !strings.Contains(word, ":") || strings.ContainsAny(word, "/=") || looksLikeFlag(word) {
		return false
	}
	_, err := hostfile.ParseList(strings.Trim(word, ","))
	return err == nil
}

// slips returns the flags that a slip of the hand could have turned into name. One that
// only resembles it is more likely another program's.
func slips(name string, spellings []string) []string {
	typed := strings.ToLower(plainFlag(name))
	return slices.DeleteFunc(spellings, func(spelling string) bool {
		meant := strings.ToLower(plainFlag(spelling))
		if len(meant) == 1 {
			return plainFlag(name) != plainFlag(spelling) // -V is not -v
		}
		distance := smetrics.WagnerFischer(strings.TrimRight(typed, "0123456789"), meant, 1, 1, 1)
		swapped := distance == 2 && slices.Equal(slices.Sorted(slices.Values([]byte(typed))), slices.Sorted(slices.Values([]byte(meant))))
		return !swapped && distance > min(len(meant)/5, 2)
	})
}

// nearest returns the candidate that word is probably a misspelling of, or "".
func nearest(word string, candidates []string) string {
	bare := func(s string) string { return strings.ToLower(plainFlag(s)) }
	best, score := "", 0.8
	for _, c := range candidates {
		if s := smetrics.JaroWinkler(bare(word), bare(c), 0.7, 4); s > score {
			best, score = c, s
		}
	}
	return best
}
