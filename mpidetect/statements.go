package mpidetect

import (
	"iter"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// A statement is one logical line of Python, without its comments and strings.
type statement struct {
	text string
	// function is the top-level function that holds it. It is empty at the top level, and a
	// keyword inside any other function or class.
	function string
	// conditional says that it may not run even though its module or that function does.
	conditional bool
	// scriptOnly says that it is under a test for __main__.
	scriptOnly bool
}

// scanStatements splits Python source into statements, and follows Python's indentation. It is
// no parser, and errs towards conditional.
func scanStatements(source string) []statement {
	type block struct {
		indent int
		statement
	}
	var found []statement
	blocks := []block{{indent: -1}}
	mayHaveReturned := map[string]bool{}
	for line := range strings.Lines(codeOnly(source)) {
		words := strings.FieldsFunc(line, isNotInName)
		if len(words) == 0 {
			continue
		}
		indent := len(line) - len(strings.TrimLeft(line, " \t"))
		for blocks[len(blocks)-1].indent >= indent {
			blocks = blocks[:len(blocks)-1]
		}
		s := blocks[len(blocks)-1].statement
		s.text = line
		s.conditional = s.conditional || mayHaveReturned[s.function]
		switch first := words[0]; {
		case first == "def" && len(blocks) == 1 && len(words) > 1:
			s.function = words[1]
		case first == "def", first == "async", first == "class":
			s.function, s.conditional = first, true
		case strings.HasPrefix(strings.Join(strings.Fields(line), ""), "if__name__==:"):
			s.scriptOnly = true
		case slices.Contains([]string{"elif", "try", "except", "case", "for", "while"}, first),
			slices.ContainsFunc(words, func(word string) bool { return slices.Contains([]string{"if", "else", "lambda", "suppress"}, word) }):
			s.conditional = true
		}
		if s.function != "" && slices.Contains(words, "return") {
			mayHaveReturned[s.function] = true
		}
		blocks = append(blocks, block{indent, s})
		found = append(found, s)
	}
	return found
}

func isNotInName(r rune) bool { return r != '_' && !unicode.IsLetter(r) && !unicode.IsDigit(r) }

// calls reports whether a statement calls a function of this name.
func (s statement) calls(name string) bool {
	pieces := strings.Split(s.text, name+"(")
	return slices.ContainsFunc(pieces[:len(pieces)-1], func(before string) bool {
		last, _ := utf8.DecodeLastRuneInString(before)
		return isNotInName(last)
	})
}

// statements yields each statement of a source, and whether it is sure to run. Script says
// that the source is the program, and not a module that it imports. A function is sure to run
// if a statement that is sure to run calls it, or if it is the program's main.
func statements(source string, script bool) iter.Seq2[statement, bool] {
	all := scanStatements(source)
	runs := map[string]bool{"": true, "main": script}
	sure := func(s statement) bool { return runs[s.function] && !s.conditional && (script || !s.scriptOnly) }
	bodies := map[string][]statement{}
	for _, s := range all {
		bodies[s.function] = append(bodies[s.function], s)
	}
	for queue := []string{"", "main"}; len(queue) > 0; queue = queue[1:] {
		for _, s := range bodies[queue[0]] {
			for name := range strings.FieldsFuncSeq(s.text, isNotInName) {
				if bodies[name] != nil && !runs[name] && sure(s) && s.calls(name) && !strings.Contains(s.text, "."+name+"(") {
					runs[name] = true
					queue = append(queue, name)
				}
			}
		}
	}
	return func(yield func(statement, bool) bool) {
		for _, s := range all {
			if !yield(s, sure(s)) {
				return
			}
		}
	}
}

// codeOnly drops Python's comments and strings, and joins continued lines.
func codeOnly(source string) string {
	source = strings.ReplaceAll(source, "\r\n", "\n")
	var code strings.Builder
	closer, depth := "", 0
	for i := 0; i < len(source); i++ {
		switch c := source[i]; {
		case c == '\\' && closer != "\n":
			i++
		case closer != "":
			if strings.HasPrefix(source[i:], closer) {
				i += len(closer) - 1
				if closer == "\n" {
					i-- // The line's end is not part of its comment.
				}
				closer = ""
			}
		case c == '#':
			closer = "\n"
		case c == '"' || c == '\'':
			closer = strings.Repeat(string(c), 3)
			if !strings.HasPrefix(source[i:], closer) {
				closer = string(c)
			}
			i += len(closer) - 1
		case c == '\n' && depth > 0:
			code.WriteByte(' ')
		default:
			switch c {
			case '(', '[', '{':
				depth++
			case ')', ']', '}':
				depth = max(depth-1, 0)
			}
			code.WriteByte(c)
		}
	}
	return code.String()
}
