package transport

import "strings"

// Quote returns a command line that a POSIX shell splits into exactly argv.
func Quote(argv []string) string {
	words := make([]string, len(argv))
	for i, arg := range argv {
		// A bare NAME=value in first place would be an assignment, and zsh
		// expands a leading "=".
		equals := strings.IndexByte(arg, '=')
		if arg == "" || strings.ContainsFunc(arg, special) || equals == 0 || equals > 0 && i == 0 {
			arg = "'" + strings.ReplaceAll(arg, "'", `'\''`) + "'"
		}
		words[i] = arg
	}
	return strings.Join(words, " ")
}

func special(r rune) bool {
	plain := 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9'
	return !plain && !strings.ContainsRune("_-+=.,/:@%", r)
}
