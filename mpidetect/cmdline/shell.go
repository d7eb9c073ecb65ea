package cmdline

import (
	"cmp"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// IsShell reports whether a program's name is a shell's.
func IsShell(program string) bool {
	return slices.Contains([]string{"sh", "bash", "dash", "ksh", "zsh", "csh", "tcsh"}, filepath.Base(program))
}

// Shell takes apart the arguments of a shell. With Code, the first of Args is $0.
func Shell(args []string) Call {
	var c Call
	for len(args) > 0 && (strings.HasPrefix(args[0], "-") || strings.HasPrefix(args[0], "+")) {
		word := args[0]
		args = args[1:]
		if word == "-" || word == "--" {
			break
		}
		values := 0
		if !strings.HasPrefix(word, "--") {
			c.Letters += word[1:]
			values = strings.Count(word, "o") + strings.Count(word, "O")
		} else if word == "--rcfile" || word == "--init-file" {
			values = 1
		}
		if word[0] == '+' || strings.Trim(word[1:], "aceouvx") != "" {
			c.Unusual = cmp.Or(c.Unusual, word)
		}
		values = min(values, len(args))
		c.Options, args = slices.Concat(c.Options, []string{word}, args[:values]), args[values:]
	}
	switch {
	case len(args) == 0 || strings.Contains(c.Letters, "s") && !strings.Contains(c.Letters, "c"):
		c.Args = args
	case strings.Contains(c.Letters, "c"):
		c.Code, c.Args = args[0], args[1:]
	default:
		c.Script, c.Args = args[0], args[1:]
	}
	return c
}

// Shebang returns the words of a file's #! line as Linux reads it, so a carriage return
// stays in the last word. It returns nil for a file without one, and never opens a pipe.
func Shebang(path string) []string {
	const limit = 256 // BINPRM_BUF_SIZE
	head := ReadStart(path, limit)
	line, _, ended := strings.Cut(head, "\n")
	line, found := strings.CutPrefix(line, "#!")
	if !found || !ended && len(head) == limit || strings.ContainsRune(line, 0) {
		return nil
	}
	return strings.FieldsFunc(line, func(r rune) bool { return r == ' ' || r == '\t' })
}

// ReadStart returns the start of a regular file, or "". It never opens a pipe, whose
// content belongs to the ranks.
func ReadStart(path string, limit int64) string {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer func() { _ = file.Close() }()
	data, _ := io.ReadAll(io.LimitReader(file, limit)) // what could be read will do
	return string(data)
}
