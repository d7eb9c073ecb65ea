package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxFileSize bounds a config file and an env file.
const maxFileSize = 1 << 20

// readSettingsFile reads a config file or an env file, whatever its byte order mark and line ends.
func readSettingsFile(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxFileSize+1))
	switch {
	case err != nil:
		return "", err
	case len(data) > maxFileSize:
		return "", fmt.Errorf("%s is over the limit of 1 MiB", path)
	case strings.ContainsRune(string(data), 0):
		return "", fmt.Errorf("%s is not text; save it as UTF-8", path)
	}
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data)), nil
}

// readEnvFile returns a file's NAME=value and NAME entries. No message shows a
// line's text, which may be a secret.
func (r *request) readEnvFile(path string) []string {
	content, err := readSettingsFile(path)
	if err != nil {
		r.fail(fmt.Errorf("--env-file: %w", err))
	}
	var env []string
	for i, line := range strings.Split(content, "\n") {
		entry, unexpanded, err := parseEnvLine(line)
		if err != nil {
			r.fail(fmt.Errorf("%s:%d: %w", path, i+1, err))
		} else if entry != "" {
			env = append(env, entry)
		}
		if unexpanded {
			r.warn("%s:%d: $ is not expanded; put the value in single quotes if that is meant", path, i+1)
		}
	}
	return env
}

// parseEnvLine returns no entry for a blank line or a comment. unexpanded says
// that a shell would have replaced part of the value.
func parseEnvLine(line string) (entry string, unexpanded bool, err error) {
	line = strings.TrimSpace(line)
	if line == "" || line[0] == '#' {
		return "", false, nil
	}
	name, value, assigns := strings.Cut(line, "=")
	if bare := cutComment(name); bare != name {
		name, assigns = bare, false
	}
	words := strings.Fields(name)
	if len(words) == 2 && words[0] == "export" {
		words = words[1:]
	}
	if len(words) != 1 || !isName(words[0]) {
		return "", false, errors.New("want NAME=value, with letters, digits and _ in the name")
	}
	name = words[0]
	if !assigns {
		return name, false, nil
	}
	trimmed := strings.TrimSpace(value)
	unexpanded = !strings.HasPrefix(trimmed, "'") && strings.Contains(strings.ReplaceAll(cutComment(value), `\$`, ""), "$")
	if strings.HasPrefix(trimmed, "'") || strings.HasPrefix(trimmed, `"`) {
		value, err = unquote(trimmed)
		if err != nil {
			return "", false, fmt.Errorf("%s: %w", name, err)
		}
		return name + "=" + value, unexpanded, nil
	}
	return name + "=" + strings.TrimSpace(cutComment(value)), unexpanded, nil
}

// cutComment drops a # that follows white space, and all after it.
func cutComment(s string) string {
	s, _, _ = strings.Cut(s, " #")
	s, _, _ = strings.Cut(s, "\t#")
	return s
}

// unquote reads a value that starts with a quote. As in a shell, a backslash
// counts only between double quotes, and only before one of "\$`.
func unquote(s string) (string, error) {
	var value []byte
	for i := 1; i < len(s); i++ {
		switch {
		case s[i] == s[0] && strings.TrimSpace(cutComment(s[i+1:])) != "":
			return "", errors.New("text follows the closing quote")
		case s[i] == s[0]:
			return string(value), nil
		case s[0] == '"' && s[i] == '\\' && i+1 < len(s) && strings.ContainsRune("\"\\$`", rune(s[i+1])):
			i++
		}
		value = append(value, s[i])
	}
	return "", errors.New("the quote is not closed on this line")
}
