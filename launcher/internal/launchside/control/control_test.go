package control

import (
	"bufio"
	"fmt"
	"strings"
	"testing"

	"github.com/creack/pty"

	"github.com/gorun/gorun/launcher/internal/centre/event"
	"github.com/gorun/gorun/launcher/internal/launchside/output"
	"github.com/gorun/gorun/launcher/internal/launchside/record"
)

func TestAForegroundJobsHistoryIsBoundedAndResumes(t *testing.T) {
	history := &recent{look: output.Console{Config: output.Config{Prefix: new("")}}}
	source, count := &event.Source{}, 0
	say := func(lines int) {
		for range lines {
			count++
			history.add(event.Output{Source: source, Data: fmt.Appendln(make([]byte, 0, 1<<20), count)})
		}
	}
	replay := func(q request, want string) (next int64) {
		t.Helper()
		var got string
		more, finish := history.replay(q, func(c record.Chunk) error {
			got, next = got+string(c.Data), c.Next
			return nil
		})
		err := more()
		finish()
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
	replay(request{Last: 10}, "5\n")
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
