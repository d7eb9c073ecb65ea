package record

import (
	"cmp"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/gorun/gorun/launcher/internal/common/lazy"
	"github.com/gorun/gorun/launcher/internal/common/transport"
	"github.com/gorun/gorun/launcher/internal/common/visible"
)

// This file takes variables' values out of a command line. It puts a mark in the place of
// each, and changes nothing else. Where it cannot tell the end of a value, it takes out more.

// mark is a syntax error where Retype puts it, so no shell runs a command that lacks a value.
const mark = "(not kept)"

// Longer text is not parsed, and neither is a shell within more shells than this.
const (
	longestScript = 16 << 10
	deepestScript = 4
)

var (
	// assignment finds NAME= in a word, also after a short option or in a list such as --export=ALL,A=1.
	assignment = lazy.Regexp(`(?:^|[\s'"\\,;&|({=])(?:-[a-zA-Z])?[\w.][\w.\[\]-]*\+?=`)
	// hydraVariable finds what comes before the value in Hydra's "-genv NAME VALUE".
	hydraVariable = lazy.Regexp(`(?:^|\s)(?:--?genv|-env)\s+[^\s=]+\s+`)
	variableName  = lazy.Regexp(`^[\w.-]*.`)
	variableFlag  = lazy.Regexp(`^--?(x|e|env|export|set-?env)$`)
	shell         = lazy.Regexp(`(^|/)(ba|da|z|k|a)?sh$`)
	shellOption   = lazy.Regexp(`^-[a-z]*c[a-z]*$`)
	splitOption   = lazy.Regexp(`^(-[iv]*S|--split-string=?)`)
)

// A Concealer takes out values, and remembers them for Message. Its zero value is ready for use.
type Concealer struct {
	// values each begin with the character that was before them.
	values []string
}

// from replaces the end of a word, from an offset above 0.
func (c *Concealer) from(word string, start int) string {
	if start >= len(word) {
		return word
	}
	c.values = append(c.values, word[start-1:])
	return word[:start] + mark
}

// variable takes a word that is meant to be NAME=value, even if it is misspelt, as in NAME:value.
func (c *Concealer) variable(word string) string {
	return c.from(word, len(variableName().FindString(word)))
}

// rest takes out all that follows the first NAME=.
func (c *Concealer) rest(text string) string {
	if found := assignment().FindStringIndex(text); found != nil {
		return c.from(text, found[1])
	}
	return text
}

// words takes text that is split at spaces and quotes, but is read by no shell.
func (c *Concealer) words(text string) string {
	if strings.ContainsAny(text, ";&|<>()") {
		return c.rest(text)
	}
	return c.script(text, 0)
}

// script takes a shell command. Every NAME=value in it counts, whichever program it is for.
func (c *Concealer) script(text string, depth int) string {
	if !strings.Contains(text, "=") {
		return text
	}
	if len(text) > longestScript || depth > deepestScript {
		return c.rest(text)
	}
	file, err := syntax.NewParser(syntax.KeepComments(true)).Parse(strings.NewReader(text), "")
	if err != nil {
		return c.rest(text)
	}
	var nodes []syntax.Node
	syntax.Walk(file, func(node syntax.Node) bool {
		switch node.(type) {
		case *syntax.Assign, *syntax.Word, *syntax.Comment:
			nodes = append(nodes, node)
			return false
		}
		return true
	})
	slices.SortFunc(nodes, func(a, b syntax.Node) int { return cmp.Compare(a.Pos().Offset(), b.Pos().Offset()) })
	var concealed strings.Builder
	done, previous := 0, ""
	for _, node := range nodes {
		end := min(max(int(node.End().Offset()), done), len(text))
		start := min(max(int(node.Pos().Offset()), done), end)
		word := text[start:end]
		concealed.WriteString(text[done:start])
		if inner, plain := unquoted(word); plain && (shellOption().MatchString(previous) || previous == "-S") {
			concealed.WriteString(word[:1] + c.script(inner, depth+1) + word[:1])
		} else {
			concealed.WriteString(c.rest(word))
		}
		done, previous = end, word
	}
	return concealed.String() + c.rest(text[done:])
}

// unquoted returns what is inside a word's quotes, if it has one pair and no escapes.
func unquoted(word string) (inner string, plain bool) {
	if len(word) < 2 || word[0] != word[len(word)-1] || word[0] != '\'' && word[0] != '"' {
		return "", false
	}
	inner = word[1 : len(word)-1]
	return inner, !strings.ContainsAny(inner, word[:1]+`\`)
}

// Flags takes the values out of gorun's own flags. Plain are the texts, such as the
// job's name, in which NAME=value sets nothing.
func (c *Concealer) Flags(flags []string, plain ...string) []string {
	concealed := make([]string, len(flags))
	previous := ""
	for i, word := range flags {
		flag, value := previous, word
		if name, attached, found := strings.Cut(word, "="); strings.HasPrefix(name, "-x") && len(name) > 2 && name[2] != ' ' {
			flag, value = "-x", word[2:]
		} else if found && strings.HasPrefix(name, "-") && !strings.Contains(name, " ") && (name[1:] == "x" || strings.HasPrefix(name, "--")) {
			flag, value = name, attached
		}
		concealed[i], previous = word[:len(word)-len(value)]+c.flagValue(flag, value, plain), word
	}
	return concealed
}

func (c *Concealer) flagValue(flag, value string, plain []string) string {
	if strings.Contains(value, "env") {
		if found := hydraVariable().FindStringIndex(value); found != nil {
			return c.words(value[:found[1]-1]) + c.from(value[found[1]-1:], 1)
		}
	}
	switch {
	case flag != "-x" && !strings.Contains(value, "="): // Most jobs then start without compiling a pattern.
		return value
	case variableFlag().MatchString(flag):
		return c.variable(value)
	case slices.Contains(plain, value) || flag == "--prefix" || flag == "--fetch":
		return value
	case strings.HasPrefix(flag, "--service"):
		name := variableName().FindString(value)
		if !strings.HasSuffix(name, "=") {
			name = ""
		}
		return name + c.script(value[len(name):], 0)
	case flag == "--setup" || flag == "--notify":
		return c.script(value, 0)
	}
	return c.words(value)
}

// Command takes out the values that a command gives to env, to a launcher's -x, or in a shell's -c.
// A program's own arguments stay, as MODEL=large may be one.
func (c *Concealer) Command(command []string) []string {
	concealed := append([]string{}, command...)
	setting, previous := true, ""
	for i, word := range command {
		name, _, assigns := strings.Cut(word, "=")
		option := strings.HasPrefix(word, "-")
		switch {
		case !assigns && filepath.Base(word) == "env":
			setting = true
		case !assigns:
			setting = setting && (option || slices.Contains([]string{"-u", "--unset", "-C", "--chdir"}, previous))
		case slices.ContainsFunc(command[:i], shell().MatchString) && slices.ContainsFunc(command[:i], shellOption().MatchString):
			concealed[i] = c.script(word, 0)
		case setting && splitOption().MatchString(word):
			flag := splitOption().FindString(word)
			concealed[i] = flag + c.words(word[len(flag):])
		case setting && previous != "" && splitOption().FindString(previous) == previous:
			concealed[i] = c.words(word)
		case previous == "-x", setting && !option && (i > 0 || !strings.Contains(name, "/")):
			concealed[i] = c.from(word, len(name)+1)
		default:
			setting = setting && option
		}
		previous = word
	}
	return concealed
}

// Message takes the values that have been met so far out of a message that may quote them.
func (c *Concealer) Message(text string) string {
	slices.SortFunc(c.values, func(a, b string) int { return len(b) - len(a) })
	var pairs []string
	for _, value := range c.values {
		quoted := strconv.Quote(value)
		for _, form := range []string{value, quoted[1 : len(quoted)-1], value[:1] + strings.Trim(value[1:], `'"`)} {
			if len(form) > 1 {
				pairs = append(pairs, form, value[:1]+mark)
			}
		}
	}
	return strings.NewReplacer(pairs...).Replace(text)
}

// ConcealCommand is Concealer.Command, where no message follows.
func ConcealCommand(command []string) []string { return new(Concealer).Command(command) }

// Retype returns a shell's command line for words that have been concealed. The marks stay outside the quotes.
func Retype(words []string) string {
	typed := make([]string, len(words))
	for i, word := range words {
		parts := strings.Split(word, mark)
		for j, part := range parts {
			if part != "" || word == "" {
				parts[j] = strings.TrimPrefix(transport.Quote([]string{"_", part}), "_ ")
			}
		}
		typed[i] = strings.Join(parts, mark)
	}
	return visible.Command(strings.Join(typed, " "))
}
