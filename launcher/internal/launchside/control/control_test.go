package control

import (
	"bufio"
	"fmt"
	"strings"
	"testing"

	"github.com/creack/pty"

	"github.com/gorun/gorun/launcher/internal/launchside/record"
)

func TestAForegroundJobsHistoryIsBoundedAndResumes(t *testing.T) {
	history, count := &recent{}, 0
	say := func(lines int) {
		for range lines {
			count++
			history.put(record.Chunk{Data: fmt.Appendln(make([]byte, 0, 1<<20), count)})
		}
	}
	replay := func(q request, want string) int64 {
		t.Helper()
		var got string
		next, err := history.read(q.From, q.Last, func(c record.Chunk) error {
			got += string(c.Data)
			return nil
		})
		if err != nil || got != want {
			t.Errorf("%+v gave %q, %v; want %q", q, got, err, want)
		}
		return next
	}
	say(2)
	next := replay(request{}, "1\n2\n")
	say(3)
	replay(request{From: next}, "3\n4\n5\n")
	replay(request{}, string(record.Gap(0).Data)+"3\n4\n5\n")
	replay(request{Last: 5}, "5\n")
}

func TestTheLastLinesAreWholeThoughRanksInterleave(t *testing.T) {
	for lines, want := range []string{"|||", "|||d\n", "b||c\n|d\n", "b|x\n|c\n|d\n", "a\nb|x\n|c\n|d\n"} {
		var chunks []record.Chunk
		for i, text := range []string{"a\nb", "x\n", "c\n", "d\n"} {
			chunks = append(chunks, record.Chunk{Data: []byte(text), Stamp: &record.Stamp{Process: 1 + i%2}})
		}
		more := keepLastLines(chunks, lines)
		if got := fmt.Sprintf("%s|%s|%s|%s", chunks[0].Data, chunks[1].Data, chunks[2].Data, chunks[3].Data); got != want || more != (lines < 4) {
			t.Errorf("the last %d lines are %q, with more before them %v; want %q", lines, got, more, want)
		}
	}
}

func TestTopFitsTheWindow(t *testing.T) {
	window, tty, err := pty.Open()
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _, _ = window.Close(), tty.Close() }()
	if err := pty.Setsize(tty, &pty.Winsize{Rows: 4, Cols: 10}); err != nil {
		t.Fatal(err)
	}
	if err := (Command{Stdout: tty}).printScreen("rank 5 is slow\n\x1b[2m and more\nthird\n", true); err != nil {
		t.Fatal(err)
	}
	got, _ := bufio.NewReader(window).ReadString('J')
	if want := "\x1b[Hrank 5 is slow\x1b[K\n\\x1b[2m a\x1b[K\n\x1b[J"; strings.ReplaceAll(got, "\r", "") != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
