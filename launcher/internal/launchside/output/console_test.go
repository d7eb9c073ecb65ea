package output

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/creack/pty"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/event"
)

func TestPrefixes(t *testing.T) {
	for _, c := range []struct {
		config   Config
		out, err string
	}{
		{Config{}, "[5]<stdout>:a\n", "[5]<stderr>:b\n"},
		{Config{Timestamps: true}, "Sat Jan  1 00:00:00 2000[5]<stdout>:a\n", "Sat Jan  1 00:00:00 2000[5]<stderr>:b\n"},
		{Config{Prefix: new("")}, "a\n", "b\n"},
		{Config{Prefix: new(""), Timestamps: true}, "Sat Jan  1 00:00:00 2000 a\n", "Sat Jan  1 00:00:00 2000 b\n"},
		{Config{Prefix: new("{host}/{local_rank} {rank}% ")}, "n{rank}/1 5% a\n", "n{rank}/1 5% b\n"},
	} {
		synctest.Test(t, func(t *testing.T) {
			var out, err recorder
			r := newRig(t, Console{Config: c.config, Stdout: &out, Stderr: &err}).open(hostfile.Slot{Host: "n{rank}", Rank: 5, LocalRank: 1, Size: 8}, 0)
			say(t, r, false, "a\n")
			say(t, r, true, "b\n")
			// The test's clock starts at midnight UTC, and timestamps are local.
			local := strings.NewReplacer("Sat Jan  1 00:00:00 2000", time.Now().Format("Mon Jan _2 15:04:05 2006"))
			if out.String() != local.Replace(c.out) || err.String() != local.Replace(c.err) {
				t.Errorf("got %q and %q, want %q and %q", &out, &err, c.out, c.err)
			}
		})
	}
}

func TestBadSettingsAreNamed(t *testing.T) {
	for want, config := range map[string]Config{
		"unknown field {Rank}":    {Prefix: new("[{Rank}] ")},
		"unknown field {host ":    {Prefix: new("{rank} {host ")},
		"line break":              {Prefix: new("{rank}\n")},
		`"x" is not a rank`:       {ShowRanks: "0,x"},
		`"-1" is not a rank`:      {ShowRanks: "-1"},
		`"" is not a rank`:        {ShowRanks: "0,,1"},
		`"1-2-3" is not a rank`:   {ShowRanks: "1-2-3"},
		`"0 1" is not a rank`:     {ShowRanks: "0 1"},
		`"99999999999" is not`:    {ShowRanks: "99999999999"},
		`"15-8" runs backwards`:   {ShowRanks: "15-8"},
		"2 errors occurred:\n\t*": {Prefix: new("{}"), ShowRanks: "?"},
	} {
		if err := config.Validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func FuzzParseRanks(f *testing.F) {
	f.Add("0,8-15")
	f.Add(" 3 - 4 ,")
	f.Fuzz(func(t *testing.T, list string) {
		set, _ := parseRanks(list)
		for _, r := range set {
			if r.first < 0 || !set.has(r.first) || !set.has(r.last) {
				t.Errorf("%q gave the empty or negative range %v", list, r)
			}
		}
	})
}

func TestShowRanksLimitsOnlyTheConsole(t *testing.T) {
	for list, want := range map[string]string{
		"":             "0 1 2 3",
		"0,2-3":        "0 2 3",
		" 3, 1 - 1,":   "1 3",
		"2-2000000000": "2 3",
		"None":         "",
		"4-7":          "--show-ranks 4-7 shows nothing: the highest rank is 3",
	} {
		var console recorder
		dir := t.TempDir()
		p := newRig(t, Console{Stdout: &console, Stderr: &console, Config: Config{Prefix: new("{rank}"), ShowRanks: list, Dir: dir}})
		for rank, r := range openRanks(p, 4, 0) {
			say(t, r, true, "\n")
			if got := readFile(t, dir, fmt.Sprintf("rank.%d/stderr", rank)); got != fmt.Sprintln(rank) {
				t.Errorf("%q: rank %d's log holds %q", list, rank, got)
			}
		}
		p.close()
		if got := strings.Join(strings.Fields(console.String()), " "); got != want {
			t.Errorf("%q shows %q, want %q", list, got, want)
		}
	}
}

func pipe(t *testing.T) (reader, writer *os.File) {
	t.Helper()
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = reader.Close(), writer.Close() })
	return reader, writer
}

func TestAFailureToWriteAnUnfinishedLineIsReported(t *testing.T) {
	reader, writer := pipe(t)
	_ = reader.Close()
	r := openRanks(newRig(t, Console{Stdout: writer}), 1, 0)[0]
	say(t, r, false, "no newline")
	r.close()
	if !errors.Is(r.failure, syscall.EPIPE) {
		t.Errorf("got %v", r.failure)
	}
}

func TestTextAfterAGapStartsANewLine(t *testing.T) {
	var console recorder
	dir := t.TempDir()
	r := openRanks(newRig(t, Console{Stdout: &console, Config: Config{Dir: dir, Prefix: new(">")}}), 1, 0)[0]
	say(t, r, false, "loss 1")
	r.panes[0].read(event.Dropped{})
	r.logs.read(event.Dropped{})
	say(t, r, false, "5\n")
	const want = ">loss 1\n>5\n"
	wantLogs(t, dir, map[string]string{"rank.0/stdout": want})
	if console.String() != want {
		t.Errorf("got %q", &console)
	}
}

func TestAReaderThatHasGoneIsEPIPE(t *testing.T) {
	reader, writer := pipe(t)
	_ = reader.Close()
	r := openRanks(newRig(t, Console{Stdout: writer}), 1, 0)[0]
	if err := r.write(false, []byte("a\n")); !errors.Is(err, syscall.EPIPE) {
		t.Errorf("got %v", err)
	}
}

func TestAConsoleMadeNonBlockingLosesNothing(t *testing.T) {
	var fds [2]int
	if err := syscall.Pipe(fds[:]); err != nil {
		t.Fatal(err)
	}
	reader, writer := os.NewFile(uintptr(fds[0]), "reader"), os.NewFile(uintptr(fds[1]), "writer")
	defer func() { _ = reader.Close() }()
	r := openRanks(newRig(t, Console{Stdout: writer, Config: Config{Prefix: new("")}}), 1, 0)[0]
	if err := syscall.SetNonblock(fds[1], true); err != nil {
		t.Fatal(err)
	}
	text := strings.Repeat("line\n", 100_000)
	go func() {
		say(t, r, false, text)
		_ = writer.Close()
	}()
	if got, _ := io.ReadAll(reader); string(got) != text {
		t.Errorf("got %d bytes of %d", len(got), len(text))
	}
}

func TestOnePipeUnderTwoDescriptorsIsOneScreen(t *testing.T) {
	_, stdout := pipe(t)
	_, other := pipe(t)
	fd, err := syscall.Dup(int(stdout.Fd()))
	if err != nil {
		t.Fatal(err)
	}
	stderr := os.NewFile(uintptr(fd), "stderr")
	defer func() { _ = stderr.Close() }()
	if !sameDestination(stdout, stderr) || sameDestination(stdout, other) {
		t.Error("2>&1 is not told from two pipes")
	}
}

func TestColourAndLiveLineNeedAWillingTerminal(t *testing.T) {
	for variable, want := range map[string]string{
		"NO_COLOR=":  "\x1b[?7lgorun: waiting for a\x1b[?7h\r\n\x1b[1A\r\x1b[K\x1b[C\x1b[J\r\x1b[36m[0]<stdout>:\x1b[0ma\r\n\x1b[?7lgorun: waiting for a\x1b[?7h\r\n\x1b[1A\r\x1b[K",
		"NO_COLOR=1": "[0]<stdout>:a\r\n",
		"TERM=dumb":  "[0]<stdout>:a\r\n",
	} {
		master, tty, err := pty.Open()
		if err != nil {
			t.Fatal(err)
		}
		dir := t.TempDir()
		p := newRig(t, Console{Stdout: tty, Stderr: tty, Config: Config{Dir: dir, Environ: []string{variable}}})
		p.publish(event.Waiting{What: "a", Since: time.Now()})
		say(t, openRanks(p, 1, 0)[0], false, "a\n")
		p.close()
		got := make([]byte, len(want))
		_, _ = io.ReadFull(master, got)
		_, _ = tty.Close(), master.Close()
		if string(got) != want {
			t.Errorf("%s: got %q", variable, got)
		}
		wantLogs(t, dir, map[string]string{"rank.0/stdout": "[0]<stdout>:a\n"})
	}
}
