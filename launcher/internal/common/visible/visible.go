// Package visible spells out the characters that a terminal would obey instead
// of showing. gorun's messages repeat paths, keys and other programs' words, and
// none of those may move the cursor, retitle the window or hide a line. It also
// writes the sizes in those messages.
package visible

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Text writes each such character as Go would, such as \x1b. Tabs and newlines
// stay, and CRLF becomes a newline.
func Text(text string) string {
	return replaceHidden(strings.ReplaceAll(text, "\r\n", "\n"), func(char string) string {
		return strings.Trim(strconv.QuoteToASCII(char), `"`)
	})
}

// Command has printf produce each such character, so that a POSIX shell reads
// the same words from the result as from line. In line they must all stand
// between single quotes.
func Command(line string) string {
	return replaceHidden(line, func(char string) string {
		octal := ""
		for _, b := range []byte(char) {
			octal += fmt.Sprintf(`\%03o`, b)
		}
		return `'"$(printf '` + octal + `')"'`
	})
}

func replaceHidden(text string, spell func(char string) string) string {
	var b strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		char := text[:size]
		// A byte that is not UTF-8 may be a control character in the terminal's encoding.
		if unicode.IsControl(r) && r != '\n' && r != '\t' || unicode.Is(unicode.Bidi_Control, r) || !utf8.ValidString(char) {
			char = spell(char)
		}
		b.WriteString(char)
		text = text[size:]
	}
	return b.String()
}
