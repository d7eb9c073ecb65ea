package visible

import (
	"os/exec"
	"testing"
)

func TestText(t *testing.T) {
	for text, want := range map[string]string{
		"Zoë's \"dir\"\t\\ 日本\ufffd\n": "Zoë's \"dir\"\t\\ 日本\ufffd\n",
		"\x1b]0;title\a\x1b[2J":        `\x1b]0;title\a\x1b[2J`,
		"one\r\ntwo\rthree\b\x00\x7f":  "one\n" + `two\rthree\b\x00\x7f`,
		"\u009b2J \x9b2J \u202egpj":    `\u009b2J \x9b2J \u202egpj`,
	} {
		if got := Text(text); got != want {
			t.Errorf("Text(%q) = %q, want %q", text, got, want)
		}
	}
}

func TestACommandKeepsItsMeaning(t *testing.T) {
	const word = "\x1b[31m $HOME\r\n\u009b\xff é\a"
	line := Command("printf %s '" + word + "'")
	if Text(line) != line {
		t.Errorf("%q still hides something", line)
	}
	if out, err := exec.Command("sh", "-c", line).Output(); err != nil || string(out) != word {
		t.Errorf("%s printed %q, want %q: %v", line, out, word, err)
	}
}
