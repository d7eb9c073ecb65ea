package tail

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestTails(t *testing.T) {
	var counted []string
	for i := range 100 {
		counted = append(counted, fmt.Sprint("line ", i))
	}
	long := strings.Repeat("e", tailWidth)
	for text, want := range map[string][]string{
		"\n \n":                     nil,
		"a\r\n\n\n  b\nc":           {"a", "  b", "c"},
		"\r1%\r2%\r\nError\n1\r2\r": {"2%", "Error", "2"},
		"\x1b[31mred\x1b[0m\a\xff":  {"red\ufffd"},
		long + "\n" + long + long:   {long, long + "..."},
		strings.Join(counted, "\n\n") + strings.Repeat("\n", 50): counted[100-tailLines:],
	} {
		for _, size := range []int{1, 7, 300, len(text)} {
			r := New()
			for chunk := range slices.Chunk([]byte(text), size) {
				r.Add(true, chunk)
			}
			if diff := cmp.Diff(want, r.Stderr()); diff != "" {
				t.Errorf("in chunks of %d:\n%s", size, diff)
			}
		}
	}
}

func TestLastLineIsOfEitherStream(t *testing.T) {
	r := New()
	if line, at := r.Last(); line != "" || !at.IsZero() {
		t.Error("a silent rank has printed something")
	}
	for i, step := range [][2]string{{"a\nb\n", "b"}, {"c\n", "c"}, {"\n", "c"}, {"d", "d"}, {"e", "e"}} {
		r.Add(i%2 == 1, []byte(step[0]))
		if got, at := r.Last(); got != step[1] || at.IsZero() {
			t.Errorf("after %q the last line is %q, at %v", step[0], got, at)
		}
	}
}

func TestTheCrashIsFoundWhereverItsReportIsCut(t *testing.T) {
	report := crashed + "Aborted\n\nCurrent thread 0x1 (most recent call first):\n  the place\n" + strings.Repeat("  a caller\n", 50)
	for cut := range report {
		r := New()
		r.Add(true, []byte(report[:cut]))
		r.Add(true, []byte(report[cut:]))
		if !slices.Contains(r.Stderr(), "  the place") {
			t.Fatalf("cut after %q: %q", report[:cut], r.Stderr())
		}
	}
}
