package main

import (
	"strings"

	"mvdan.cc/sh/v3/expand"
)

// splitMPIArgs splits mpirun's options into words. horovodrun passes them through
// a shell, so users write "-x PATH=$PATH:/more". Variables are therefore expanded
// as a shell would expand them, but nothing is run.
func splitMPIArgs(text string, environ []string) ([]string, error) {
	var line strings.Builder
	var quote byte
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\' && quote != '\'' && i+1 < len(text):
			line.WriteByte(c)
			i++
		case c == quote:
			quote = 0
		case quote == 0 && (c == '\'' || c == '"'):
			quote = c
		case c == '$' && quote != '\'':
			if name, length := variableAt(text[i+1:]); name != "" {
				line.WriteString(literal.Replace(valueOf(name, environ)))
				i += length
				continue
			}
		}
		line.WriteByte(text[i])
	}
	return splitWords(line.String())
}

// literal keeps the characters of a variable's value from being read as quotes.
var literal = strings.NewReplacer(`\`, `\\`, `"`, `\"`, `'`, `\'`, `#`, `\#`)

// variableAt returns the NAME or {NAME} that text begins with, and its length there.
func variableAt(text string) (name string, length int) {
	if inner, _, closed := strings.Cut(text, "}"); closed && strings.HasPrefix(inner, "{") && isName(inner[1:]) {
		return inner[1:], len(inner) + 1
	}
	for length < len(text) && isName(text[:length+1]) {
		length++
	}
	return text[:length], length
}

func valueOf(name string, environ []string) string {
	return expand.ListEnviron(environ...).Get(name).Str
}
