package record

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/gorun/gorun/launcher/internal/common/lazy"
	"github.com/gorun/gorun/launcher/internal/common/transport"
	"github.com/gorun/gorun/launcher/internal/common/visible"
)

// This file takes variables' values out of a command line, and writes it so that it can be
// typed again. Each NAME=value becomes NAME=${NAME?}. A shell then takes the value from the
// user's environment, or refuses the command.

var (
	assignment = lazy.Regexp(`^([A-Za-z_]\w*)=`)
	// embedded finds an assignment in a shell command, or among another program's options.
	// There a name counts if it is in capitals, or follows a word that sets variables.
	embedded = lazy.Regexp(`((?:^|[\s;&|(])(?:export|env|-x|-e|--env|-genv|-env)[\s=]+['"]?[A-Za-z_]\w*|(?:^|[\s;&|(,='"]|-[ex])[A-Z_][A-Z0-9_]*)=` +
		`((?:'[^']*'|"(?:\\.|[^"\\])*"|\\.|[^\s;&|'"\\])*)`)
	quotedWhole  = lazy.Regexp(`[\s=](?:'[A-Z_][A-Z0-9_]*=[^']*'|"[A-Z_][A-Z0-9_]*=[^"]*")`)
	nextInList   = lazy.Regexp(`,[A-Z_][A-Z0-9_]*=`)
	lastName     = lazy.Regexp(`(?:-[ex]([A-Z_][A-Z0-9_]*)|([A-Za-z_]\w*))$`)
	joinedExport = lazy.Regexp(`^-x=?`)
	shell        = lazy.Regexp(`(^|/)(ba|da|z|k|a)?sh$`)
	shellOption  = lazy.Regexp(`^-[a-z]*c[a-z]*$`)
	placeholder  = lazy.Regexp(`\$\{[A-Za-z_]\w*\?\}`)
	expansion    = lazy.Regexp(`\$\{?[A-Z_][A-Z0-9_]+\b|\$\(|` + "`")
)

// ConcealWord takes the value out of NAME=value. It leaves any other word as it is.
func ConcealWord(word string) string {
	if match := assignment().FindStringSubmatch(word); match != nil {
		return match[1] + "=${" + match[1] + "?}"
	}
	return word
}

// ConcealText takes the values out of a shell command or a list of options. One that the
// shell computes, as in PATH=$PATH:bin, stays: it is no secret, and could not be typed again.
func ConcealText(text string) string {
	if !strings.Contains(text, "=") {
		return text // Most jobs then start without compiling a pattern.
	}
	text = quotedWhole().ReplaceAllStringFunc(text, func(found string) string {
		if found[1] == '"' && expansion().MatchString(found) {
			return found
		}
		return found[:2] + ConcealWord(found[2:]) + found[1:2]
	})
	return embedded().ReplaceAllStringFunc(text, func(found string) string {
		match := embedded().FindStringSubmatch(found)
		head, value, rest := match[1], match[2], ""
		if next := nextInList().FindStringIndex(value); next != nil && !strings.ContainsAny(value[:next[0]], `'"`) {
			value, rest = value[:next[0]], ConcealText(value[next[0]:])
		}
		if value != "" && !strings.HasPrefix(value, "${") && (strings.Contains(value, "'") || !expansion().MatchString(value)) {
			name := lastName().FindStringSubmatch(head)
			value = "${" + name[1] + name[2] + "?}"
		}
		return head + "=" + value + rest
	})
}

// ConcealFlags takes the values out of gorun's own flags. Plain are the texts, such as the
// job's name, in which NAME=value sets nothing.
func ConcealFlags(flags []string, plain ...string) []string {
	concealed := make([]string, len(flags))
	for i, word := range flags {
		_, attached, found := strings.Cut(word, "=")
		if !found {
			concealed[i] = word
			continue
		}
		flag := joinedExport().FindString(word)
		switch {
		case flag != "" && !strings.HasPrefix(word, "-x ") || i > 0 && flags[i-1] == "-x":
			// Even a name that gorun refuses may have a secret after it.
			if name, _, found := strings.Cut(word[len(flag):], "="); found {
				word = flag + name + "=${" + name + "?}"
			}
		case !slices.Contains(plain, word) && (!strings.HasPrefix(word, "-") || attached == "" || !slices.Contains(plain, attached)):
			word = ConcealText(word)
		}
		concealed[i] = word
	}
	return concealed
}

// ConcealCommand takes out the values that a command gives to env, to a launcher's -x, or in a shell's -c.
// A program's own arguments stay, as MODEL=large may be one.
func ConcealCommand(command []string) []string {
	concealed := append([]string{}, command...)
	setting := true
	for i, word := range command {
		switch {
		case filepath.Base(word) == "env":
			setting = true
		case i > 1 && strings.Contains(word, "=") && shellOption().MatchString(command[i-1]) && slices.ContainsFunc(command[:i], shell().MatchString):
			concealed[i] = ConcealText(word)
		case i > 0 && command[i-1] == "-x", setting && strings.Contains(word, "=") && assignment().MatchString(word):
			concealed[i] = ConcealWord(word)
		case i == 0 || !strings.HasPrefix(word, "-") && !slices.Contains([]string{"-u", "--unset", "-C", "--chdir"}, command[i-1]):
			setting = false
		}
	}
	return concealed
}

// Placeholders returns the names of the variables that were concealed in some words.
func Placeholders(words []string) (names []string) {
	for _, word := range words {
		for _, found := range placeholder().FindAllStringIndex(word, -1) {
			if name := word[found[0]+2 : found[1]-2]; strings.HasSuffix(word[:found[0]], name+"=") {
				names = append(names, name)
			}
		}
	}
	return names
}

// Retype returns a shell's command line for words that have been concealed.
func Retype(words []string) string {
	quote := func(text string) string { return strings.TrimPrefix(transport.Quote([]string{"_", text}), "_ ") }
	typed := make([]string, len(words))
	for i, word := range words {
		rest := word
		for _, name := range Placeholders([]string{word}) {
			var before string
			before, rest, _ = strings.Cut(rest, name+"=${"+name+"?}")
			typed[i] += quote(before+name+"=") + `"${` + name + `?}"`
		}
		if rest != "" || word == "" {
			typed[i] += quote(rest)
		}
	}
	return visible.Command(strings.Join(typed, " "))
}
