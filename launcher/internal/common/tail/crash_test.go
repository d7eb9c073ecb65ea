package tail

import (
	"slices"
	"strings"
	"testing"
)

func TestTheTailKeepsThePlaceOfACrash(t *testing.T) {
	frames := func(name string) string { return strings.Repeat(`  File "`+name+`.py", line 1 in f`+"\n", 40) }
	report := "Fatal Python error: Segmentation fault\n\nThread 0x1 (most recent call first):\n" + frames("idle") +
		"\nCurrent thread 0x2 (most recent call first):\n  File \"here.py\", line 7 in crash\n" + frames("outer") +
		"\nCurrent thread's C stack trace (most recent call first):\n" + strings.Repeat("  Binary file \"x\"\n", 30) + "\nExtension modules: numpy\nlater\n"
	for _, size := range []int{1, 100, len(report)} {
		r := New()
		for chunk := range slices.Chunk([]byte(report), size) {
			r.Add(true, chunk)
		}
		if got := r.Stderr(); len(got) != 15 || got[2] != `  File "here.py", line 7 in crash` || got[14] != "later" {
			t.Errorf("in chunks of %d: got %q", size, got)
		}
	}
}

func TestAPromptIsAnUnfinishedLineThatIsNoBar(t *testing.T) {
	for printed, want := range map[string]string{"a\n(Pdb) ": "(Pdb) ", "a\n": "", "\r5%": "", "5%\r": "", "\r5%\n> ": "> "} {
		r := New()
		r.Add(false, []byte(printed))
		if r.Prompt() != want {
			t.Errorf("after %q: got %q", printed, r.Prompt())
		}
	}
}
